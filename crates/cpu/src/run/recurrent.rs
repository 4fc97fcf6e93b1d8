//! The ops that carry a state along a sequence. They go token by token however many there are, so
//! that where a sequence is cut changes nothing.

use std::ops::Range;

use chaski_program::{Convolution, DeltaRule, Run, Value};

use super::Runner;
use crate::isa::with_simd;
use crate::memory::{View, with_scratch};
use crate::simd::Simd;
use crate::simd::math::{load_part, store_part};

/// Columns of a convolution in one item.
const CONVOLVED_TOGETHER: usize = 512;
/// Vectors of a head's value columns in one item. Their part of the state stays in the L1 cache.
const STRIP_VECTORS: usize = 2;

impl Runner<'_> {
    /// Part of a run's state before it, and after so many of its rows. The last may be the same
    /// memory as the first.
    fn state(
        &self,
        run: &Run,
        part: Range<usize>,
    ) -> (Option<View<f32>>, impl Iterator<Item = (View<f32>, usize)>) {
        let view = move |block| self.blocks.states.view(block).part(part.clone());
        let before = run.state.expect("a checked step").from.map(&view);
        (before, run.states().map(move |(block, rows)| (view(block), rows)))
    }

    pub(super) fn convolve(&self, input: Value, convolution: &Convolution, result: Value) {
        let width = self.width(input);
        let (pieces, kept) = (width.div_ceil(CONVOLVED_TOGETHER), convolution.taps.len() / width - 1);
        self.pool.for_each(self.step.runs.len() * pieces, |item| {
            let (run, first) = (&self.step.runs[item / pieces], item % pieces * CONVOLVED_TOGETHER);
            let columns = first..width.min(first + CONVOLVED_TOGETHER);
            let (before, after) = self.state(run, convolution.state.clone());
            // Counts the state's rows, and then the run's.
            let history = |index: usize| match index.checked_sub(kept) {
                Some(row) => &self.input(input, run.rows.start + row)[columns.clone()],
                None => match before {
                    // SAFETY: only this item writes these columns, and it does so after reading them.
                    Some(state) => unsafe { state.row(index, width).part(columns.clone()).get() },
                    None => &[0.0; CONVOLVED_TOGETHER][..columns.len()],
                },
            };
            with_simd!(self.isa, |_simd| {
                for (index, row) in run.rows.clone().enumerate() {
                    // SAFETY: these columns are this item's.
                    let totals = unsafe { self.row(result, row).part(columns.clone()).get_mut() };
                    totals.fill(0.0);
                    for (tap, weights) in convolution.taps.chunks_exact(width).enumerate() {
                        for (total, (x, weight)) in
                            totals.iter_mut().zip(history(index + tap).iter().zip(&weights[first..]))
                        {
                            *total += x * weight;
                        }
                    }
                }
            });
            for (after, rows) in after {
                for index in 0..kept {
                    // SAFETY: these columns are this item's, and the source is a later row.
                    let state = unsafe { after.row(index, width).part(columns.clone()).get_mut() };
                    state.copy_from_slice(history(rows + index));
                }
            }
        });
    }

    pub(super) fn delta_rule(&self, rule: &DeltaRule, result: Value) {
        let (heads, strip_width) = (rule.key_heads.len(), STRIP_VECTORS * self.isa.lanes());
        let head_width = self.width(rule.value) / heads;
        let strips = head_width.div_ceil(strip_width);
        self.pool.for_each(self.step.runs.len() * heads * strips, |item| {
            let (run, head) = (&self.step.runs[item / strips / heads], item / strips % heads);
            let first = head * head_width + item % strips * strip_width;
            let columns = first..((head + 1) * head_width).min(first + strip_width);
            // The state holds one strip after another, each with a row for each key column.
            let start = rule.state.start + first * rule.key_width;
            let (before, after) = self.state(run, start..start + columns.len() * rule.key_width);
            let strip = Strip { runner: self, rule, head, columns, result };
            with_scratch([rule.key_width * strip_width], |[scratch]| {
                with_simd!(self.isa, |simd| strip.run(simd, run, before, after, scratch));
            });
        });
    }
}

/// Some value columns of one head of the delta rule.
struct Strip<'a> {
    runner: &'a Runner<'a>,
    rule: &'a DeltaRule,
    head: usize,
    columns: Range<usize>,
    result: Value,
}

impl Strip<'_> {
    #[inline(always)]
    fn run<I: Simd>(
        &self,
        simd: I,
        run: &Run,
        mut before: Option<View<f32>>,
        after: impl Iterator<Item = (View<f32>, usize)>,
        scratch: &mut [f32],
    ) {
        let (stored, padded, mut done) = (self.columns.len(), STRIP_VECTORS * I::LANES, 0);
        let in_place = stored == padded;
        for (after, rows) in after {
            // SAFETY: only this item touches this strip, and `before` is read only if it is other memory.
            let state = if in_place { unsafe { after.get_mut() } } else { &mut *scratch };
            if !in_place || before.is_none() {
                state.fill(0.0);
            }
            if let Some(before) = before.filter(|before| !in_place || before.address() != after.address()) {
                // SAFETY: as above.
                copy_rows(unsafe { before.get() }, stored, state, padded);
            }
            for row in std::mem::replace(&mut done, rows)..rows {
                self.advance(simd, run.rows.start + row, state);
            }
            if !in_place {
                // SAFETY: as above.
                copy_rows(state, padded, unsafe { after.get_mut() }, stored);
            }
            before = Some(after);
        }
    }

    #[inline(always)]
    fn advance<I: Simd>(&self, simd: I, row: usize, state: &mut [f32]) {
        let (rule, width) = (self.rule, STRIP_VECTORS * I::LANES);
        let read = |value| self.runner.input(value, row);
        let key_head = |value| &read(value)[rule.key_heads[self.head] * rule.key_width..][..rule.key_width];
        let (query, key, values) =
            (key_head(rule.query), key_head(rule.key), &read(rule.value)[self.columns.clone()]);
        let decay = simd.splat(read(rule.log_decay)[self.head].exp());
        let (strength, zero) = (simd.splat(read(rule.strength)[self.head]), simd.splat(0.0));
        let piece = |v: usize| (v * I::LANES).min(values.len())..;

        // Two sums take turns, so that neither waits for its last term.
        let mut sums = [[zero; STRIP_VECTORS]; 2];
        for (state, &key) in state.chunks_exact(width).zip(key) {
            for v in 0..STRIP_VECTORS {
                sums[0][v] = simd.mul_add(simd.splat(key), simd.load(&state[v * I::LANES..]), sums[0][v]);
            }
            sums.swap(0, 1);
        }
        let mut change = [zero; STRIP_VECTORS];
        for v in 0..STRIP_VECTORS {
            let recalled = simd.mul(simd.add(sums[0][v], sums[1][v]), decay);
            change[v] = simd.mul(simd.sub(load_part(simd, &values[piece(v)]), recalled), strength);
        }
        let mut totals = [zero; STRIP_VECTORS];
        let strip_len = state.len();
        for (state, (&key, &query)) in state.chunks_exact_mut(width).zip(key.iter().zip(query)) {
            for v in 0..STRIP_VECTORS {
                simd.prefetch(state.as_ptr().wrapping_add(strip_len + v * I::LANES).cast());
                let decayed = simd.mul(simd.load(&state[v * I::LANES..]), decay);
                let entry = simd.mul_add(simd.splat(key), change[v], decayed);
                simd.store(entry, &mut state[v * I::LANES..]);
                totals[v] = simd.mul_add(simd.splat(query), entry, totals[v]);
            }
        }
        // SAFETY: these columns are this item's.
        let results = unsafe { self.runner.row(self.result, row).part(self.columns.clone()).get_mut() };
        for v in 0..STRIP_VECTORS {
            store_part(simd, totals[v], &mut results[piece(v)]);
        }
    }
}

#[inline(always)]
fn copy_rows(from: &[f32], from_width: usize, to: &mut [f32], to_width: usize) {
    if from_width == to_width {
        return to[..from.len()].copy_from_slice(from);
    }
    let width = from_width.min(to_width);
    for (from, to) in from.chunks_exact(from_width).zip(to.chunks_exact_mut(to_width)) {
        to[..width].copy_from_slice(&from[..width]);
    }
}
