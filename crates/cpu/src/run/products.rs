//! Sharing out the products of one stage.

use std::ops::Range;

use chaski_program::{MatrixId, Projection};

use super::Runner;
use crate::isa::with_simd;
use crate::matrix::{BATCH_ROWS, Batch};
use crate::memory::View;
use crate::schedule::{Operand, Product};
use crate::simd::Simd;
use crate::simd::math::{load_part, store_part};

/// An item takes panels up to about this size, so that taking it costs little beside its work.
const ITEM_BYTES: usize = 32 << 10;

/// Rows cut into the fewest batches, of about one size.
#[derive(Clone)]
pub struct Batching {
    rows: Range<usize>,
    size: usize,
}

impl Batching {
    pub fn of(rows: Range<usize>) -> Self {
        let count = rows.len().div_ceil(BATCH_ROWS).max(1);
        Self { size: rows.len().div_ceil(count).max(1), rows }
    }

    pub fn holding(&self, row: usize) -> Range<usize> {
        let start = row - (row - self.rows.start) % self.size;
        start..self.rows.end.min(start + self.size)
    }

    pub fn all(self) -> impl Iterator<Item = Range<usize>> {
        self.rows.clone().step_by(self.size).map(move |row| self.holding(row))
    }
}

/// One matrix times one batch.
struct Task {
    matrix: MatrixId,
    scale: f32,
    bias: Option<View<f32>>,
    batch: Batch,
    /// Starts at the first row's first result.
    results: View<f32>,
    stride: usize,
    first_item: usize,
    item_panels: usize,
}

impl Task {
    /// Scales one panel's products, adds the bias and writes the results.
    #[inline(always)]
    fn emit<I: Simd>(&self, simd: I, columns: Range<usize>, products: &[f32], panel_rows: usize) {
        // SAFETY: the program outlives the step.
        let bias = self.bias.map(|bias| unsafe { bias.part(columns.clone()).get() });
        for (row, products) in products.chunks_exact(panel_rows).enumerate() {
            // SAFETY: each item has columns of its own.
            let results =
                unsafe { self.results.at(row * self.stride + columns.start, columns.len()).get_mut() };
            for (index, results) in results.chunks_mut(I::LANES).enumerate() {
                // The next panel's stores would otherwise wait for these lines one after another.
                simd.prefetch(results.as_ptr().wrapping_add(panel_rows).cast());
                let mut vector = simd.mul(simd.load(&products[index * I::LANES..]), simd.splat(self.scale));
                if let Some(bias) = bias {
                    vector = simd.add(vector, load_part(simd, &bias[index * I::LANES..]));
                }
                store_part(simd, vector, results);
            }
        }
    }
}

#[derive(Default)]
pub struct Tasks {
    list: Vec<Task>,
    items: usize,
}

impl Tasks {
    /// Adds a product whose results for each row start `stride` numbers after the last row's.
    pub fn add(
        &mut self,
        runner: &Runner,
        projection: &Projection,
        batch: Batch,
        results: View<f32>,
        stride: usize,
    ) {
        let matrix = &runner.matrices[projection.matrix.0];
        let item_panels = (ITEM_BYTES / (matrix.panel_bytes * batch.rows.div_ceil(4))).max(1);
        let (bias, first_item) = (projection.bias.as_deref().map(View::of_constant), self.items);
        self.items += matrix.panels().div_ceil(item_panels);
        self.list.push(Task {
            matrix: projection.matrix,
            scale: projection.scale,
            bias,
            batch,
            results,
            stride,
            first_item,
            item_panels,
        });
    }

    /// Runs what was added since [`Self::clear`].
    pub fn run(&self, runner: &Runner) {
        runner.pool.for_each(self.items, |item| {
            let task = &self.list[self.list.partition_point(|task| task.first_item <= item) - 1];
            let matrix = &runner.matrices[task.matrix.0];
            let first = (item - task.first_item) * task.item_panels;
            let panels = first..matrix.panels().min(first + task.item_panels);
            // SAFETY: an earlier stage prepared the batch.
            let batch = unsafe { task.batch.words.get() };
            matrix.multiply(panels, batch, task.batch.rows, |columns, products| {
                with_simd!(runner.isa, |simd| task.emit(simd, columns, products, matrix.panel_rows));
            });
        });
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.items = 0;
    }
}

impl Runner<'_> {
    /// Where one batch of an operand of `rows` rows lies.
    pub(super) fn batch(&self, operand: Operand, rows: usize, batch: Range<usize>) -> Batch {
        let start = operand.before * rows + batch.start * operand.words;
        Batch {
            words: self.buffers[operand.buffer].cast().at(start, batch.len() * operand.words),
            rows: batch.len(),
        }
    }

    pub(super) fn run_products(&self, products: &[Product], rows: usize, tasks: &mut Tasks) {
        tasks.clear();
        for batch in Batching::of(0..rows).all() {
            for product in products {
                let stride = self.width(product.result);
                let results = self
                    .buffer(product.result)
                    .part(batch.start * stride + product.first_column..batch.end * stride);
                tasks.add(
                    self,
                    &product.projection,
                    self.batch(product.operand, rows, batch.clone()),
                    results,
                    stride,
                );
            }
        }
        tasks.run(self);
    }
}
