//! The arithmetic of attention, for a few queries that read one key head.

use std::ops::Range;

use chaski_program::{Activation, PAGE_CELLS, Run};

use super::page::{LayerLayout, Stored};
use super::{Attend, Item, MOST_QUERIES, SEGMENT_CELLS};
use crate::memory::{View, with_scratch};
use crate::simd::{MAX_LANES, Simd, math};
use crate::tile::{Element, FloatProduct, Shape};

/// The padding keeps rows out of each other's cache sets.
const SCORES_WIDTH: usize = SEGMENT_CELLS + MAX_LANES;

/// A softmax over some cells is a row of: the weighted values, the score that has weight 1, and
/// the sum of the weights.
pub fn partial_width(layout: &LayerLayout) -> usize {
    layout.values.columns() + MAX_LANES
}

pub struct Queries<'a> {
    op: &'a Attend<'a>,
    item: &'a Item,
    run: &'a Run<'a>,
    places: [Place; MOST_QUERIES],
    scaled: &'a mut [f32],
    scores: &'a mut [f32],
    widened: &'a mut [f32],
    /// Room for two softmaxes.
    partials: &'a mut [f32],
}

/// Which query one of them is, and the cells that it sees.
#[derive(Clone, Copy, Default)]
struct Place {
    row: usize,
    head: usize,
    /// Its place among all the op's queries.
    index: usize,
    start: usize,
    end: usize,
}

fn overlap(a: &Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Queries<'_> {
    pub fn with(op: &Attend, item: &Item, body: impl FnOnce(&mut Queries)) {
        let (count, run, width) = (item.queries.len(), &op.step.runs[item.stretch.run], op.layer.key_width);
        let page = PAGE_CELLS * width.max(op.layout.values.columns());
        let lens = [count * width, count * SCORES_WIDTH, page, 2 * op.partial_len(item)];
        with_scratch(lens, |[scaled, scores, widened, partials]| {
            let mut places = [Place::default(); MOST_QUERIES];
            for ((query, place), scaled) in
                item.queries.clone().zip(&mut places).zip(scaled.chunks_exact_mut(width))
            {
                let (token, head) = (query / op.sharing, item.head * op.sharing + query % op.sharing);
                let row = item.stretch.first_row + token;
                let index = (item.stretch.first_place + token) * op.layer.heads * op.sharing + head;
                let Range { start, end } = run.visible(row, op.attention, op.step.causal);
                *place = Place { row, head, index, start, end };
                let scale = op.attention.scale_at(run.cell(row));
                let query = &op.queries[index * width..];
                scaled.iter_mut().zip(query).for_each(|(scaled, query)| *scaled = query * scale);
            }
            body(&mut Queries { op, item, run, places, scaled, scores, widened, partials });
        });
    }

    /// Merges the segments in order, and writes the results.
    ///
    /// # Safety
    /// The op's results live, and nobody else touches these queries' part.
    #[inline(always)]
    pub unsafe fn finish<I: Simd>(&mut self, simd: I, mut ready: Option<&[f32]>) {
        let (op, len) = (self.op, self.op.partial_len(self.item));
        let (columns, width) = (op.layout.values.columns(), partial_width(op.layout));
        let (totals, fresh) = std::mem::take(&mut self.partials).split_at_mut(len);
        totals.fill(0.0);
        if let Some(sinks) = &op.attention.sinks {
            for (total, place) in totals.chunks_exact_mut(width).zip(&self.places) {
                (total[columns], total[columns + 1]) = (sinks[place.head], 1.0);
            }
        }
        for segment in self.item.segments.clone() {
            let partials = match &mut ready {
                Some(ready) => ready.split_off(..len).expect("a result for each segment"),
                None => {
                    self.attend(simd, segment, fresh);
                    &*fresh
                }
            };
            for (total, partial) in totals.chunks_exact_mut(width).zip(partials.chunks_exact(width)) {
                merge(simd, total, partial, columns);
            }
        }
        for (total, place) in totals.chunks_exact(width).zip(&self.places) {
            // SAFETY: the caller's promise.
            let results = unsafe { op.results.row(place.index, op.layer.value_width).get_mut() };
            let inverse = if total[columns + 1] == 0.0 { 0.0 } else { 1.0 / total[columns + 1] };
            for (result, value) in results.iter_mut().zip(total) {
                *result = value * inverse;
            }
        }
    }

    /// Writes each query's softmax over one segment.
    #[inline(always)]
    pub fn attend<I: Simd>(&mut self, simd: I, segment: usize, partials: &mut [f32]) {
        let (layout, count, base) = (self.op.layout, self.item.queries.len(), segment * SEGMENT_CELLS);
        let seen = self.places[0].start..self.places[count - 1].end;
        let cells = overlap(&seen, base..base + SEGMENT_CELLS);
        let pages = cells.start / PAGE_CELLS..cells.end.div_ceil(PAGE_CELLS);
        let within = |page: usize| {
            let cells = overlap(&cells, page * PAGE_CELLS..(page + 1) * PAGE_CELLS);
            (cells.start % PAGE_CELLS..cells.end - page * PAGE_CELLS, page * PAGE_CELLS - base)
        };
        let (key_width, columns, width) =
            (layout.keys.columns(), layout.values.columns(), partial_width(layout));

        for page in pages.clone() {
            let ahead = match page + 1 < pages.end {
                true => layout.keys.address(self.head(page + 1)),
                false => layout.values.address(self.head(pages.start)),
            };
            let (cells, offset) = within(page);
            let cells = whole_vectors::<I>(cells);
            let shape = Shape {
                rows: count,
                depth: key_width,
                vectors: cells.len() / I::LANES,
                left_stride: key_width,
                depth_stride: I::LANES,
                vector_stride: key_width * I::LANES,
                out_stride: SCORES_WIDTH,
                accumulate: false,
                ahead,
            };
            // SAFETY: nobody writes the pages during attention.
            let keys =
                unsafe { layout.keys.floats(simd, self.head(page), cells.clone(), ahead, self.widened) };
            multiply(simd, shape, self.scaled, keys, &mut self.scores[offset + cells.start..]);
        }
        for (query, partial) in partials.chunks_exact_mut(width).enumerate() {
            (partial[columns], partial[columns + 1]) = self.weigh(simd, query, base, &cells);
        }
        for page in pages.clone() {
            let ahead = if page + 1 < pages.end {
                layout.values.address(self.head(page + 1))
            } else if cells.end < seen.end {
                layout.keys.address(self.head(pages.end))
            } else {
                // This thread will most likely go on to the next head.
                self.head(seen.start / PAGE_CELLS).address().wrapping_add(layout.head_bytes())
            };
            let (cells, offset) = within(page);
            let shape = Shape {
                rows: count,
                depth: cells.len(),
                vectors: columns / I::LANES,
                left_stride: SCORES_WIDTH,
                depth_stride: columns,
                vector_stride: I::LANES,
                out_stride: width,
                accumulate: page > pages.start,
                ahead,
            };
            // SAFETY: nobody writes the pages during attention.
            let values =
                unsafe { layout.values.floats(simd, self.head(page), cells.clone(), ahead, self.widened) };
            multiply(simd, shape, &self.scores[offset + cells.start..], values, partials);
        }
    }

    #[inline(always)]
    fn head(&self, page: usize) -> View<u8> {
        self.op.layout.head(self.op.pages.view(self.run.pages[self.op.group][page]), self.item.head)
    }

    /// Turns a query's scores for `cells` into weights, with 0 for those that it does not see.
    /// Returns the score that has weight 1, and the weights' sum.
    #[inline(always)]
    fn weigh<I: Simd>(&mut self, simd: I, query: usize, base: usize, cells: &Range<usize>) -> (f32, f32) {
        let (place, attention) = (self.places[query], self.op.attention);
        let scores = &mut self.scores[query * SCORES_WIDTH..][..SEGMENT_CELLS];
        let seen = overlap(cells, place.start..place.end);
        let all = cells.start - base..cells.end - base;
        if seen.is_empty() {
            scores[all].fill(0.0);
            return (0.0, 0.0);
        }
        let seen = seen.start - base..seen.end - base;
        let padded = whole_vectors::<I>(seen.clone());
        if let Some(cap) = attention.soft_cap {
            for scores in scores[padded.clone()].chunks_exact_mut(I::LANES) {
                simd.store(math::activate(simd, Activation::SoftCap(cap), simd.load(scores)), scores);
            }
        }
        if let Some(bias) = &attention.bias {
            let offset = base as isize - self.run.cell(place.row) as isize;
            for cell in seen.clone() {
                scores[cell] += bias.term(place.head, offset + cell as isize);
            }
        }
        scores[padded.start..seen.start].fill(f32::NEG_INFINITY);
        scores[seen.end..padded.end].fill(f32::NEG_INFINITY);
        scores[all.start.min(padded.start)..padded.start].fill(0.0);
        scores[padded.end..all.end.max(padded.end)].fill(0.0);

        let mut peaks = simd.splat(f32::MIN);
        for scores in scores[padded.clone()].chunks_exact(I::LANES) {
            peaks = simd.max(peaks, simd.load(scores));
        }
        let (peak, mut sums) = (simd.largest(peaks), simd.splat(0.0));
        for scores in scores[padded].chunks_exact_mut(I::LANES) {
            let weights = math::exp(simd, simd.sub(simd.load(scores), simd.splat(peak)));
            simd.store(weights, scores);
            sums = simd.add(sums, weights);
        }
        (peak, simd.sum(sums))
    }
}

#[inline(always)]
fn whole_vectors<I: Simd>(cells: Range<usize>) -> Range<usize> {
    cells.start / I::LANES * I::LANES..cells.end.next_multiple_of(I::LANES)
}

#[inline(always)]
fn multiply<I: Simd>(simd: I, shape: Shape, left: &[f32], right: Stored, out: &mut [f32]) {
    #[inline(always)]
    fn run<I: Simd, E: Element>(simd: I, shape: Shape, left: &[f32], right: &[E], out: &mut [f32]) {
        FloatProduct { shape, left, right, out }.run(simd);
    }
    match right {
        Stored::Halves(right) => run(simd, shape, left, right, out),
        Stored::Singles(right) => run(simd, shape, left, right, out),
    }
}

/// Adds one softmax to another. One whose weights sum to 0 has no cells.
#[inline(always)]
fn merge<I: Simd>(simd: I, total: &mut [f32], partial: &[f32], columns: usize) {
    let (peak, sum) = (partial[columns], partial[columns + 1]);
    if sum == 0.0 {
        return;
    }
    let (old_peak, old_sum) = (total[columns], total[columns + 1]);
    if old_sum == 0.0 {
        return total.copy_from_slice(partial);
    }
    let lower = simd.largest(math::exp(simd, simd.splat(-(peak - old_peak).abs())));
    let (old_factor, factor) = if peak > old_peak { (lower, 1.0) } else { (1.0, lower) };
    for (total, partial) in total[..columns].chunks_exact_mut(I::LANES).zip(partial.chunks_exact(I::LANES)) {
        let old = simd.mul(simd.load(total), simd.splat(old_factor));
        simd.store(simd.mul_add(simd.load(partial), simd.splat(factor), old), total);
    }
    (total[columns], total[columns + 1]) = (peak.max(old_peak), old_sum * old_factor + sum * factor);
}
