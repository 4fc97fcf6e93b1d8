//! Adds each row's adapters to results that the model's own weights have given.

use std::ops::Range;

use chaski_program::{Factor, LowRank, Op, Scaled, Value};

use super::Runner;
use crate::isa::with_simd;
use crate::low_rank::{self, Lowered, Raising, Strided};
use crate::memory::View;
use crate::schedule::Product;

/// Rows whose inputs and results stay in a core's own cache between the two products.
const ROWS_TOGETHER: usize = 16;

/// Neighbouring rows of one product, which have the same adapters.
struct Target {
    node: Value,
    /// Which of the node's matrices.
    matrix: usize,
    rows: Range<usize>,
    inputs: Strided,
    results: Strided,
    /// Where its part of [`Lists::lowered`] starts.
    first_lowered: usize,
}

#[derive(Default)]
pub struct Lists {
    targets: Vec<Target>,
    /// For each target, adapter, band and row.
    lowered: Vec<Lowered>,
}

/// Piece `piece` of `pieces` of so many things.
fn share(count: usize, (piece, pieces): (usize, usize)) -> Range<usize> {
    count * piece / pieces..count * (piece + 1) / pieces
}

impl Runner<'_> {
    /// Follows a stage of products, whose inputs are still in their buffers.
    pub(super) fn adapt_products(&self, products: &[Product], rows: usize, lists: &mut Lists) {
        self.find_targets(products, rows, lists);
        let (targets, lowered) = (&lists.targets, View::of(&mut lists.lowered));
        let threads = self.pool.threads();
        if threads == 1 || targets.len() >= 4 * threads {
            return self.pool.for_each(targets.len(), |item| {
                self.lower(&targets[item], (0, 1), lowered);
                self.raise(&targets[item], (0, 1), lowered);
            });
        }
        // With few rows the cost is that of reading the factors, so each thread reads some of each.
        let (items, piece) = (threads * targets.len(), |item: usize| (item / targets.len(), threads));
        self.pool.for_each(items, |item| self.lower(&targets[item % targets.len()], piece(item), lowered));
        self.pool.for_each(items, |item| self.raise(&targets[item % targets.len()], piece(item), lowered));
    }

    fn find_targets(&self, products: &[Product], rows: usize, lists: &mut Lists) {
        lists.targets.clear();
        let adapters = |row: usize| self.adapters(products[0].result, row);
        let (mut start, mut lowered) = (0, 0);
        while start < rows {
            let most = rows.min(start + ROWS_TOGETHER);
            let end = (start + 1..most).find(|&row| adapters(row) != adapters(start)).unwrap_or(most);
            for product in products {
                let (node, matrix) = (product.result, &self.matrices[product.projection.matrix.0]);
                let (Op::Linear { input, .. } | Op::HeadLinear { input, .. }) = self.pass.nodes[node.0].op
                else {
                    unreachable!("only these make products");
                };
                let index = product.first_column / matrix.rows;
                let strided = |value: Value, width: usize| {
                    let stride = self.width(value);
                    let numbers = self.buffer(value).part(start * stride + index * width..end * stride);
                    Strided { numbers, stride, width }
                };
                let bands: usize = self.low_ranks(node, index, start).map(|(term, _)| term.bands()).sum();
                lists.targets.extend((bands > 0).then(|| Target {
                    node,
                    matrix: index,
                    rows: start..end,
                    inputs: strided(input, matrix.columns),
                    results: strided(node, matrix.rows),
                    first_lowered: lowered,
                }));
                lowered += bands * (end - start);
            }
            start = end;
        }
        lists.lowered.resize(lowered.max(lists.lowered.len()), Lowered::default());
    }

    fn adapters(&self, node: Value, row: usize) -> &[Scaled] {
        self.step.adapters(self.pass.shape(node).rows, row)
    }

    /// What a row's adapters add to one of a node's matrices, each with its whole multiplier.
    fn low_ranks(&self, node: Value, matrix: usize, row: usize) -> impl Iterator<Item = (&LowRank, f32)> {
        self.adapters(node, row).iter().filter_map(move |Scaled { adapter, scale }| {
            adapter.low_rank(self.step.role, node, matrix).map(|term| (term, scale * term.multiplier))
        })
    }

    /// The same for a target, each with its part of `lowered`.
    fn terms(
        &self,
        target: &Target,
        all: View<Lowered>,
    ) -> impl Iterator<Item = (&LowRank, f32, View<Lowered>)> {
        let (rows, mut next) = (target.rows.len(), target.first_lowered);
        self.low_ranks(target.node, target.matrix, target.rows.start).map(move |(term, scale)| {
            let lowered = all.at(next, term.bands() * rows);
            next += lowered.len();
            (term, scale, lowered)
        })
    }

    fn lower(&self, target: &Target, piece: (usize, usize), lowered: View<Lowered>) {
        for (term, scale, lowered) in self.terms(target, lowered) {
            for band in share(term.bands(), piece) {
                // SAFETY: this band of this target is this item's, and the stage only reads its inputs.
                unsafe {
                    let out = lowered.row(band, target.rows.len()).get_mut();
                    self.lower_band(term, band, scale, target.inputs, out);
                }
            }
        }
    }

    fn raise(&self, target: &Target, piece: (usize, usize), lowered: View<Lowered>) {
        for (term, _, lowered) in self.terms(target, lowered) {
            let (blocks, rows) = (term.up.blocks(0..term.bands()), target.rows.len());
            // SAFETY: all its bands are lowered, and these tiles of this target are this item's.
            unsafe {
                let raising = Raising { blocks, lowered: lowered.get(), rows };
                self.raise_tiles(raising, share(term.up.tiles(), piece), target.results);
            }
        }
    }

    /// Adds to one row of the product of `input` with one of a node's matrices.
    pub(super) fn adapt_row(
        &self,
        (node, matrix): (Value, usize),
        row: usize,
        input: &[f32],
        result: &mut [f32],
    ) {
        for (term, scale) in self.low_ranks(node, matrix, row) {
            self.raise_row(term, result, |band| {
                let mut lowered = [Lowered::default()];
                // SAFETY: `input` is borrowed.
                unsafe {
                    self.lower_band(term, band, scale, Strided::one(View::of_constant(input)), &mut lowered)
                };
                lowered[0]
            });
        }
    }

    /// Adds to an embedding's row, which is row `index` of its table.
    pub(super) fn adapt_embedding(&self, node: Value, row: usize, index: usize, result: &mut [f32]) {
        for (term, scale) in self.low_ranks(node, 0, row) {
            let lowered =
                |band| std::array::from_fn(|k| scale * term.down.at(band * Factor::BAND + k, index));
            self.raise_row(term, result, lowered);
        }
    }

    #[inline(always)]
    pub(super) fn add_offsets(&self, node: Value, row: usize, first_column: usize, result: &mut [f32]) {
        for Scaled { adapter, scale } in self.adapters(node, row) {
            let offset = adapter.change(self.step.role, node).and_then(|change| change.offset.as_deref());
            for (x, term) in result.iter_mut().zip(offset.unwrap_or_default().iter().skip(first_column)) {
                *x += scale * term;
            }
        }
    }

    fn raise_row(&self, term: &LowRank, result: &mut [f32], lower: impl Fn(usize) -> Lowered) {
        for band in 0..term.bands() {
            let raising =
                Raising { blocks: term.up.blocks(band..band + 1), lowered: &[lower(band)], rows: 1 };
            // SAFETY: `result` is borrowed exclusively.
            unsafe { self.raise_tiles(raising, 0..term.up.tiles(), Strided::one(View::of(result))) };
        }
    }

    /// # Safety
    /// As for [`low_rank::lower`].
    #[inline(never)]
    unsafe fn lower_band(
        &self,
        term: &LowRank,
        band: usize,
        scale: f32,
        inputs: Strided,
        out: &mut [Lowered],
    ) {
        let blocks = term.down.blocks(band..band + 1);
        // SAFETY: the caller's promise.
        with_simd!(self.isa, |simd| unsafe { low_rank::lower(simd, blocks, scale, inputs, out) });
    }

    /// # Safety
    /// As for [`low_rank::raise`].
    #[inline(never)]
    unsafe fn raise_tiles(&self, raising: Raising, tiles: Range<usize>, results: Strided) {
        // SAFETY: the caller's promise.
        with_simd!(self.isa, |simd| unsafe { low_rank::raise(simd, raising, tiles, results) });
    }
}
