//! The kernels and the pool over plain slices, for work that is no step of a program, such as training.
//!
//! As in a step, no result depends on the number of threads.

use std::io;
use std::ops::Range;

use chaski_formats::WeightType;
use chaski_program::{Activation, Norm};

use crate::isa::with_simd;
use crate::matrix::{Batch, Columns, Layout, layout_of};
use crate::memory::{Region, View, with_scratch};
use crate::run::{Batching, kernels};
use crate::simd::{MAX_LANES, Simd, math};
use crate::tile::{FloatProduct, Shape, TILE_ROWS, TILE_VECTORS};
use crate::{Isa, Pool};

/// A piece of a product is this large, so that its sums and its part of the right side stay in cache.
const PIECE_ROWS: usize = 8 * TILE_ROWS;
const PIECE_COLUMNS: usize = TILE_VECTORS * MAX_LANES;
const PIECE_DEPTH: usize = 96;

/// Borrowed rows of numbers, which may have gaps between them.
#[derive(Clone, Copy, Debug)]
pub struct Grid<'a> {
    numbers: &'a [f32],
    rows: usize,
    columns: usize,
    stride: usize,
}

impl<'a> Grid<'a> {
    /// `numbers` as rows of this many columns.
    pub fn new(numbers: &'a [f32], columns: usize) -> Self {
        Self { numbers, rows: numbers.len() / columns.max(1), columns, stride: columns }
    }

    /// How many rows it has.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// How many numbers a row has.
    pub fn columns(self) -> usize {
        self.columns
    }

    /// One row.
    #[inline]
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.numbers[row * self.stride..][..self.columns]
    }

    /// Only these rows.
    pub fn down(self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.rows, "rows outside their grid");
        let numbers = self.numbers.get(rows.start * self.stride..).unwrap_or_default();
        Self { numbers, rows: rows.len(), ..self }
    }

    /// Only these columns.
    pub fn across(self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.columns, "columns outside their grid");
        Self {
            numbers: self.numbers.get(columns.start..).unwrap_or_default(),
            columns: columns.len(),
            ..self
        }
    }
}

/// A matrix in its kernel's layout, which owns its memory.
pub struct Packed {
    layout: &'static dyn Layout,
    panels: Region,
    rows: usize,
    columns: usize,
}

impl Packed {
    /// How many outputs it has.
    pub fn rows(&self) -> usize {
        self.rows
    }
}

/// An instruction set, and threads to run it on. A job must not call a method that uses the threads.
#[derive(Clone, Debug)]
pub struct Toolkit {
    isa: Isa,
    pool: Pool,
}

impl Toolkit {
    /// One that shares its work among the pool's threads.
    pub fn new(isa: Isa, pool: Pool) -> Self {
        Self { isa, pool }
    }

    /// One that works on the calling thread alone, and so may be used inside a job.
    pub fn alone(&self) -> Self {
        Self::new(self.isa, Pool::new(1))
    }

    /// Calls `job` on each item, with its index.
    pub fn for_each<T: Send>(&self, items: &mut [T], job: impl Fn(usize, &mut T) + Sync) {
        let items = View::of(items);
        // SAFETY: the pool hands out each index once.
        self.pool.for_each(items.len(), |index| job(index, unsafe { &mut items.at(index, 1).get_mut()[0] }));
    }

    /// Lets the compiler use the instruction set in `body`, which must be `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorised<R>(&self, body: impl FnOnce() -> R) -> R {
        with_simd!(self.isa, |_simd| body())
    }

    /// One row of [`Op::Norm`](chaski_program::Op::Norm).
    pub fn normalise(&self, norm: &Norm, input: &[f32], result: &mut [f32]) {
        with_simd!(self.isa, |simd| kernels::normalise(simd, norm, input, result));
    }

    /// One row of [`Op::Activate`](chaski_program::Op::Activate).
    pub fn activate(&self, function: Activation, input: &[f32], gated: Option<&[f32]>, result: &mut [f32]) {
        with_simd!(self.isa, |simd| kernels::activate(simd, function, input, gated, result));
    }

    /// One row of [`Op::Scale`](chaski_program::Op::Scale).
    pub fn scale(&self, factors: &[f32], row: &mut [f32]) {
        with_simd!(self.isa, |_simd| kernels::scale(factors, row));
    }

    /// Replaces each `x` with `e^(x - shift)`.
    pub fn exponentiate(&self, numbers: &mut [f32], shift: f32) {
        with_simd!(self.isa, |simd| for part in numbers.chunks_mut(simd.lanes()) {
            let shifted = simd.sub(math::load_part(simd, part), simd.splat(shift));
            math::store_part(simd, math::exp(simd, shifted), part);
        });
    }

    /// Adds `left × right` to `sums`, whose rows start `stride` numbers apart.
    pub fn add_product(&self, left: Grid, right: Grid, sums: &mut [f32], stride: usize) {
        assert!(left.columns == right.rows && right.columns <= stride, "grids that do not fit");
        let (sums, bands) = (View::of(sums), left.rows.div_ceil(PIECE_ROWS));
        self.pool.for_each(bands * right.columns.div_ceil(PIECE_COLUMNS), |item| {
            let rows = piece(item % bands, PIECE_ROWS, left.rows);
            let columns = piece(item / bands, PIECE_COLUMNS, right.columns);
            let (left, right) = (left.down(rows.clone()), right.across(columns.clone()));
            let sums = sums.part(rows.start * stride + columns.start..sums.len());
            with_scratch([PIECE_DEPTH * PIECE_COLUMNS, PIECE_ROWS * PIECE_COLUMNS], |scratch| {
                // SAFETY: each item has a rectangle of its own.
                with_simd!(self.isa, |simd| unsafe { add_piece(simd, left, right, sums, stride, scratch) });
            });
        });
    }

    /// Packs a matrix, of which `stored` gives any rows as a file would hold them.
    pub fn pack<B: AsRef<[u8]>>(
        &self,
        weight_type: WeightType,
        [rows, columns]: [usize; 2],
        mut stored: impl FnMut(Range<usize>) -> B,
    ) -> io::Result<Packed> {
        let layout = layout_of(weight_type);
        let panel_rows = layout.panel_rows(self.isa);
        let panel_bytes = panel_rows * layout.row_bytes(columns);
        let mut panels = Region::new(rows.div_ceil(panel_rows) * panel_bytes)?;
        for (index, panel) in panels.bytes_mut().chunks_exact_mut(panel_bytes).enumerate() {
            layout.pack(self.isa, stored(piece(index, panel_rows, rows)).as_ref(), columns, panel);
        }
        Ok(Packed { layout, panels, rows, columns })
    }

    /// Writes each input row's product with a matrix that this instruction set packed, as a step
    /// would. `operand` is working memory.
    pub fn multiply(&self, matrix: &Packed, input: Grid, results: &mut [f32], operand: &mut Vec<i32>) {
        const ITEM_PANELS: usize = 4;
        let Packed { layout, rows: outputs, columns, .. } = *matrix;
        assert!(input.columns == columns && results.len() == input.rows * outputs, "rows that do not fit");
        let (words, batching) = (layout.operand_words(columns), Batching::of(0..input.rows));
        operand.resize(operand.len().max(input.rows * words), 0);
        let (operand, results) = (View::of(operand), View::of(results));
        let batch = |rows: &Range<usize>| Batch {
            words: operand.at(rows.start * words, rows.len() * words),
            rows: rows.len(),
        };
        self.pool.for_each(input.rows, |row| {
            let rows = batching.holding(row);
            // SAFETY: the operand is borrowed for this call, and each item prepares its own row.
            unsafe {
                layout.prepare(
                    self.isa,
                    input.row(row),
                    Columns { first: 0, of: columns },
                    batch(&rows),
                    row - rows.start,
                )
            };
        });

        let (batches, panel_rows) = (batching.all().collect::<Vec<_>>(), layout.panel_rows(self.isa));
        let (panels, panel_bytes) = (outputs.div_ceil(panel_rows), panel_rows * layout.row_bytes(columns));
        let strips = panels.div_ceil(ITEM_PANELS);
        self.pool.for_each(batches.len() * strips, |item| {
            let rows = &batches[item / strips];
            // SAFETY: the job above has ended, and nothing writes the operand now.
            let prepared = unsafe { batch(rows).words.get() };
            with_scratch([rows.len() * panel_rows; 2], |[products, spare]| {
                for index in piece(item % strips, ITEM_PANELS, panels) {
                    let panel = &matrix.panels.bytes()[index * panel_bytes..][..panel_bytes];
                    layout.multiply(self.isa, panel, prepared, products, bytemuck::cast_slice_mut(spare));
                    let columns = piece(index, panel_rows, outputs);
                    for (row, products) in rows.clone().zip(products.chunks_exact(panel_rows)) {
                        // SAFETY: each item has a rectangle of its own.
                        let results = unsafe { results.row(row, outputs).part(columns.clone()).get_mut() };
                        results.copy_from_slice(&products[..columns.len()]);
                    }
                }
            });
        });
    }
}

/// Piece `index` of `0..total`, cut every `size`.
fn piece(index: usize, size: usize, total: usize) -> Range<usize> {
    index * size..total.min((index + 1) * size)
}

/// # Safety
/// `sums` lives, and nobody else touches the product's places in it.
#[inline(always)]
unsafe fn add_piece<I: Simd>(
    simd: I,
    left: Grid,
    right: Grid,
    sums: View<f32>,
    stride: usize,
    [copy, totals]: [&mut [f32]; 2],
) {
    let vectors = right.columns.div_ceil(I::LANES);
    let width = vectors * I::LANES;
    totals[..left.rows * width].fill(0.0);
    for index in 0..right.rows.div_ceil(PIECE_DEPTH) {
        let depths = piece(index, PIECE_DEPTH, right.rows);
        // The copy has whole, aligned vectors, whose rows cannot collide in the cache.
        for (depth, copy) in depths.clone().zip(copy.chunks_exact_mut(width)) {
            for (from, to) in right.row(depth).chunks(I::LANES).zip(copy.chunks_exact_mut(I::LANES)) {
                simd.store(math::load_part(simd, from), to);
            }
        }
        let shape = Shape {
            rows: left.rows,
            depth: depths.len(),
            vectors,
            left_stride: left.stride,
            depth_stride: width,
            vector_stride: I::LANES,
            out_stride: width,
            accumulate: true,
            ahead: copy.as_ptr().cast(),
        };
        FloatProduct { shape, left: &left.numbers[depths.start..], right: copy, out: totals }.run(simd);
    }
    for (row, totals) in totals.chunks_exact(width).take(left.rows).enumerate() {
        // SAFETY: the caller's promise.
        let sums = unsafe { sums.at(row * stride, right.columns).get_mut() };
        for (sums, totals) in sums.chunks_mut(I::LANES).zip(totals.chunks_exact(I::LANES)) {
            math::store_part(simd, simd.add(math::load_part(simd, sums), simd.load(totals)), sums);
        }
    }
}
