//! Rows of numbers, and the threads that fill them.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chaski_cpu::toolkit::{Grid, Packed, Toolkit};

use crate::vector::add_scaled;

/// About how many numbers a thread takes at a time.
pub(crate) const BAND: usize = 8192;
/// Numbers in a cache line.
const LINE: usize = 16;

/// Spare buffers by length. The system would clear fresh pages, which costs as much as most ops.
type Shelf = Mutex<BTreeMap<usize, Vec<Vec<f32>>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Rows of one width, whose memory goes back on its shelf.
pub(crate) struct Sheet {
    buffer: Vec<f32>,
    used: Range<usize>,
    pub width: usize,
    shelf: Arc<Shelf>,
}

impl Sheet {
    pub fn rows(&self) -> usize {
        self.len() / self.width.max(1)
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self[row * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let width = self.width;
        &mut self[row * width..][..width]
    }

    pub fn grid(&self) -> Grid<'_> {
        Grid::new(self, self.width)
    }
}

impl Deref for Sheet {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.buffer[self.used.clone()]
    }
}

impl DerefMut for Sheet {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[self.used.clone()]
    }
}

impl Drop for Sheet {
    fn drop(&mut self) {
        lock(&self.shelf).entry(self.buffer.len()).or_default().push(std::mem::take(&mut self.buffer));
    }
}

/// Makes sheets. No result depends on how its work is shared out.
pub(crate) struct Machine {
    pub kit: Toolkit,
    shelf: Arc<Shelf>,
    operand: Mutex<Vec<i32>>,
}

impl Machine {
    pub fn new(kit: Toolkit) -> Self {
        Self { kit, shelf: Arc::default(), operand: Mutex::default() }
    }

    /// A sheet that holds whatever its memory last did.
    pub fn stale(&self, rows: usize, width: usize) -> Sheet {
        let (len, mut shelf) = (rows * width + LINE, lock(&self.shelf));
        let mut take = |lens: Range<usize>| {
            let (&len, spares) = shelf.range_mut(lens).next()?;
            let spare = spares.pop();
            if spares.is_empty() {
                shelf.remove(&len);
            }
            spare
        };
        let buffer = take(len..2 * len).unwrap_or_else(|| {
            // It replaces one that batches have outgrown, so that the shelf stays bounded.
            drop(take(len / 2..len));
            vec![0.0; len]
        });
        let start = buffer.as_ptr().align_offset(LINE * size_of::<f32>()) % LINE;
        Sheet { buffer, used: start..start + rows * width, width, shelf: Arc::clone(&self.shelf) }
    }

    /// A sheet each of whose rows `write` fills.
    pub fn fill(&self, rows: usize, width: usize, write: impl Fn(usize, &mut [f32]) + Sync) -> Sheet {
        let mut sheet = self.stale(rows, width);
        self.each_row(&mut sheet, write);
        sheet
    }

    pub fn zeros(&self, rows: usize, width: usize) -> Sheet {
        self.fill(rows, width, |_, row| row.fill(0.0))
    }

    pub fn copy(&self, grid: Grid) -> Sheet {
        self.fill(grid.rows(), grid.columns(), |row, copy| copy.copy_from_slice(grid.row(row)))
    }

    /// A copy of these rows.
    pub fn gather(&self, grid: Grid, rows: &[usize]) -> Sheet {
        self.fill(rows.len(), grid.columns(), |row, copy| copy.copy_from_slice(grid.row(rows[row])))
    }

    pub fn each_row(&self, sheet: &mut Sheet, change: impl Fn(usize, &mut [f32]) + Sync) {
        let width = sheet.width.max(1);
        let band_rows = BAND.div_ceil(width);
        let mut bands: Vec<_> = sheet.chunks_mut(band_rows * width).collect();
        self.kit.for_each(&mut bands, |band, numbers| {
            for (index, row) in numbers.chunks_exact_mut(width).enumerate() {
                change(band * band_rows + index, row);
            }
        });
    }

    /// What `job` makes of each of `0..count`. It gets a machine that keeps to its own thread.
    pub fn map<T: Send>(&self, count: usize, job: impl Fn(&Self, usize) -> T + Sync) -> Vec<T> {
        let alone = Self { kit: self.kit.alone(), shelf: Arc::clone(&self.shelf), operand: Mutex::default() };
        let mut results: Vec<_> = (0..count).map(|_| None).collect();
        self.kit.for_each(&mut results, |index, result| *result = Some(job(&alone, index)));
        results.into_iter().flatten().collect()
    }

    pub fn add(&self, sums: &mut Sheet, terms: &Sheet) {
        self.each_row(sums, |row, sums| add_scaled(sums, 1.0, terms.row(row)));
    }

    /// Multiplies each row by `factors`, which repeat along it.
    pub fn scale(&self, sheet: &mut Sheet, factors: &[f32]) {
        if factors != [1.0] {
            self.each_row(sheet, |_, row| self.kit.scale(factors, row));
        }
    }

    pub fn transposed(&self, grid: Grid) -> Sheet {
        let rows = grid.rows();
        let mut sheet = self.stale(grid.columns(), rows);
        let mut bands: Vec<_> = sheet.chunks_mut(LINE * rows.max(1)).collect();
        self.kit.for_each(&mut bands, |band, lines| {
            // A square at a time, so that both sides use whole cache lines.
            for top in (0..rows).step_by(LINE) {
                let square: [_; LINE] = std::array::from_fn(|row| grid.row((top + row).min(rows - 1)));
                for (column, line) in (band * LINE..).zip(lines.chunks_exact_mut(rows)) {
                    line[top..].iter_mut().zip(&square).for_each(|(number, row)| *number = row[column]);
                }
            }
        });
        sheet
    }

    /// `left × right`.
    pub fn product(&self, left: Grid, right: Grid) -> Sheet {
        let mut sums = self.zeros(left.rows(), right.columns());
        self.add_product(&mut sums, left, right);
        sums
    }

    pub fn add_product(&self, sums: &mut Sheet, left: Grid, right: Grid) {
        self.kit.add_product(left, right, sums, right.columns());
    }

    /// `input × matrixᵀ`.
    pub fn multiply(&self, matrix: &Packed, input: Grid) -> Sheet {
        let mut results = self.stale(input.rows(), matrix.rows());
        self.kit.multiply(matrix, input, &mut results, &mut lock(&self.operand));
        results
    }
}
