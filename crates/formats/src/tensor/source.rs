//! Where a tensor's bytes come from. Sources are addressed by byte, so any view may be reshaped.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::weight_file::WeightFile;
use crate::{Tensor, WeightType};

/// A run of weights. Ranges start and end on block boundaries and are never empty.
pub(super) trait Source: Send + Sync {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]>;
    fn release(&self, range: Range<usize>);
}

impl Source for Vec<u8> {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self[range])
    }

    fn release(&self, _range: Range<usize>) {}
}

/// The bytes of a file from `offset` on.
#[derive(Clone)]
pub(crate) struct Stored {
    pub file: Arc<WeightFile>,
    pub offset: usize,
}

impl Source for Stored {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        self.file.bytes(self.offset + range.start..self.offset + range.end)
    }

    fn release(&self, range: Range<usize>) {
        self.file.release(self.offset + range.start..self.offset + range.end);
    }
}

/// MXFP4 as safetensors keep it: scales apart, and neighbours in a byte, where GGUF pairs a block's halves.
pub(super) struct Mxfp4Halves {
    pub codes: Stored,
    pub scales: Stored,
}

impl Mxfp4Halves {
    const CODE_BYTES: usize = 16;
    const BLOCK_BYTES: usize = 1 + Self::CODE_BYTES;

    /// The bytes of the codes, and of the scales, behind `range`.
    fn behind(range: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let blocks = range.start / Self::BLOCK_BYTES..range.end / Self::BLOCK_BYTES;
        (blocks.start * Self::CODE_BYTES..blocks.end * Self::CODE_BYTES, blocks)
    }
}

impl Source for Mxfp4Halves {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        let (codes, scales) = Self::behind(&range);
        let (codes, scales) = (self.codes.read(codes), self.scales.read(scales));
        let mut bytes = Vec::with_capacity(range.len());
        for (codes, &scale) in codes.as_chunks::<{ Self::CODE_BYTES }>().0.iter().zip(&*scales) {
            let (first, second) = codes.split_at(Self::CODE_BYTES / 2);
            bytes.push(scale);
            for (low, high) in first.iter().zip(second) {
                bytes.extend([low & 0xf | high << 4, low >> 4 | high & 0xf0]);
            }
        }
        Cow::Owned(bytes)
    }

    fn release(&self, range: Range<usize>) {
        let (codes, scales) = Self::behind(&range);
        self.codes.release(codes);
        self.scales.release(scales);
    }
}

/// Pieces of other sources laid end to end: a slice, a selection or a concatenation.
#[derive(Default)]
pub(super) struct Joined(Vec<Piece>);

struct Piece {
    source: Arc<dyn Source>,
    /// Where the piece starts in `source`.
    offset: usize,
    /// Where the piece lies in the whole.
    place: Range<usize>,
}

impl Joined {
    pub fn push(&mut self, source: &Arc<dyn Source>, range: Range<usize>) {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some(last)
                if Arc::ptr_eq(&last.source, source) && last.offset + last.place.len() == range.start =>
            {
                last.place.end += range.len();
            }
            last => {
                let start = last.map_or(0, |piece| piece.place.end);
                self.0.push(Piece {
                    source: source.clone(),
                    offset: range.start,
                    place: start..start + range.len(),
                });
            }
        }
    }

    fn overlapping(&self, range: &Range<usize>) -> &[Piece] {
        let first = self.0.partition_point(|piece| piece.place.end <= range.start);
        &self.0[first..self.0.partition_point(|piece| piece.place.start < range.end)]
    }
}

impl Piece {
    /// The bytes of `source` that fall in `range` of the whole.
    fn part(&self, range: &Range<usize>) -> Range<usize> {
        let in_source =
            |at: usize| at.clamp(self.place.start, self.place.end) - self.place.start + self.offset;
        in_source(range.start)..in_source(range.end)
    }
}

impl Source for Joined {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        let pieces = self.overlapping(&range);
        if let [only] = pieces {
            return only.source.read(only.part(&range));
        }
        let mut bytes = Vec::with_capacity(range.len());
        for piece in pieces {
            bytes.extend_from_slice(&piece.source.read(piece.part(&range)));
        }
        Cow::Owned(bytes)
    }

    fn release(&self, range: Range<usize>) {
        // One call a source, as a selection has a piece for nearly every row.
        for run in self.overlapping(&range).chunk_by(|a, b| Arc::ptr_eq(&a.source, &b.source)) {
            let parts = run.iter().map(|piece| piece.part(&range));
            let hull = parts.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            run[0].source.release(hull.expect("a run has a piece"));
        }
    }
}

/// The transpose of a matrix of `rows` by `columns` elements, each `WIDTH` bytes.
pub(super) struct Transposed<const WIDTH: usize> {
    matrix: Arc<dyn Source>,
    rows: usize,
    columns: usize,
    released_bytes: AtomicUsize,
}

impl<const WIDTH: usize> Transposed<WIDTH> {
    pub fn new(matrix: Arc<dyn Source>, rows: usize, columns: usize) -> Self {
        Self { matrix, rows, columns, released_bytes: AtomicUsize::new(0) }
    }
}

impl<const WIDTH: usize> Source for Transposed<WIDTH> {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        // This many rows are read side by side, so that each write fills whole cache lines.
        const BAND: usize = 32;
        let line_bytes = self.rows * WIDTH;
        let wanted = range.start / line_bytes..range.end.div_ceil(line_bytes);
        let mut bytes = vec![0; wanted.len() * line_bytes];
        for top in (0..self.rows).step_by(BAND) {
            let band: Vec<_> = (top..self.rows.min(top + BAND))
                .map(|row| row * self.columns)
                .map(|at| self.matrix.read((at + wanted.start) * WIDTH..(at + wanted.end) * WIDTH))
                .collect();
            let band: Vec<&[[u8; WIDTH]]> = band.iter().map(|row| row.as_chunks().0).collect();
            for (column, line) in bytes.as_chunks_mut().0.chunks_exact_mut(self.rows).enumerate() {
                for (element, row) in line[top..].iter_mut().zip(&band) {
                    *element = row[column];
                }
            }
        }
        trimmed(bytes, wanted.start * line_bytes, range)
    }

    fn release(&self, range: Range<usize>) {
        // Every row here touches all of the matrix's pages, so they go once the last row has.
        let total = self.rows * self.columns * WIDTH;
        let before = self.released_bytes.fetch_add(range.len(), Ordering::Relaxed);
        if before % total + range.len() >= total {
            self.matrix.release(0..total);
        }
    }
}

/// Weights of type `from`, encoded again as `to`.
pub(super) struct Converted {
    pub weights: Arc<dyn Source>,
    pub from: WeightType,
    pub to: WeightType,
    pub encode: fn(&[f32], &mut [u8]),
}

impl Converted {
    /// The weights that cover `range`, in whole blocks of both types (whose sizes are powers of two).
    fn covering(&self, range: &Range<usize>) -> Range<usize> {
        let unit = self.from.block_weights().max(self.to.block_weights());
        let unit_bytes = self.to.bytes_for(unit);
        range.start / unit_bytes * unit..range.end.div_ceil(unit_bytes) * unit
    }
}

impl Source for Converted {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        // Few enough weights for the floats between the two steps to stay in the first-level cache.
        const STEP: usize = 4096;
        let Self { from, to, .. } = *self;
        let wanted = self.covering(&range);
        let stored = self.weights.read(from.bytes_for(wanted.start)..from.bytes_for(wanted.end));
        let mut bytes = vec![0; to.bytes_for(wanted.len())];
        let mut floats = vec![0.0; STEP.min(wanted.len())];
        for (input, output) in stored.chunks(from.bytes_for(STEP)).zip(bytes.chunks_mut(to.bytes_for(STEP))) {
            let floats = &mut floats[..input.len() / from.block_bytes() * from.block_weights()];
            from.decode(input, floats);
            (self.encode)(floats, output);
        }
        trimmed(bytes, to.bytes_for(wanted.start), range)
    }

    fn release(&self, range: Range<usize>) {
        let wanted = self.covering(&range);
        self.weights.release(self.from.bytes_for(wanted.start)..self.from.bytes_for(wanted.end));
    }
}

/// A tensor's rows as F32, each changed by `edit`.
pub(super) struct Edited<F> {
    pub tensor: Tensor,
    pub edit: F,
}

impl<F> Edited<F> {
    fn row_len(&self) -> usize {
        WeightType::F32.bytes_for(self.tensor.columns())
    }

    fn covering(&self, range: &Range<usize>) -> Range<usize> {
        range.start / self.row_len()..range.end.div_ceil(self.row_len())
    }
}

impl<F: Fn(usize, &mut [f32]) + Send + Sync> Source for Edited<F> {
    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        let (rows, kind) = (self.covering(&range), self.tensor.weight_type());
        let (mut floats, mut bytes) =
            (vec![0.0; self.tensor.columns()], Vec::with_capacity(rows.len() * self.row_len()));
        let stored = self.tensor.row_bytes(rows.clone());
        for (row, stored) in rows.clone().zip(stored.chunks(kind.bytes_for(floats.len()))) {
            kind.decode(stored, &mut floats);
            (self.edit)(row, &mut floats);
            bytes.extend_from_slice(bytemuck::cast_slice(&floats));
        }
        trimmed(bytes, rows.start * self.row_len(), range)
    }

    fn release(&self, range: Range<usize>) {
        self.tensor.release(self.covering(&range));
    }
}

/// Cuts `bytes`, which begin at `start`, down to `range`.
fn trimmed(mut bytes: Vec<u8>, start: usize, range: Range<usize>) -> Cow<'static, [u8]> {
    bytes.truncate(range.end - start);
    bytes.drain(..range.start - start);
    Cow::Owned(bytes)
}
