//! The one kernel that multiplies quantised weights.
//!
//! It unpacks 32 columns of a panel into registers, and sweeps them over every row of the batch, so
//! one row and sixty-four take the same path. A span's sum is an exact integer, and one float step
//! for each span adds it to the result.

use super::codes::{STEP_WORDS, Words};
use super::fields::{MAX_VECTORS, VectorFields, panel_rows, panel_vectors};
use super::format::Format;
use super::operand::Operand;
use super::pairing;
use super::quantised::blocks;
use super::scales::{Loaded, MAX_GROUPS, Scales};
use crate::Isa;
use crate::memory::{LINE, PREFETCH_DISTANCE};
use crate::simd::{Group, Simd};

#[inline(always)]
pub fn multiply<I: Simd, F: Format>(
    simd: I,
    isa: Isa,
    panel: &[u8],
    batch: &[i32],
    results: &mut [f32],
    sums: &mut [i32],
) {
    results.fill(0.0);
    if F::Scales::MULTIPLES {
        sums.fill(0);
    }
    // The constant keeps the paired kernel from being compiled where it cannot run.
    if const { Operand::<F>::can_pair::<I>() }
        && Operand::<F>::is_paired::<I>(isa, results.len() / panel_rows::<I>())
    {
        sweep::<I, F, true>(simd, panel, batch, results, sums);
    } else {
        sweep::<I, F, false>(simd, panel, batch, results, sums);
    }
}

#[inline(always)]
fn sweep<I: Simd, F: Format, const PAIRED: bool>(
    simd: I,
    panel: &[u8],
    mut batch: &[i32],
    results: &mut [f32],
    sums: &mut [i32],
) {
    let (vectors, width, zero) = (panel_vectors::<I>(), panel_rows::<I>(), simd.splat_int(0));
    let (record_words, tail_words) = (Operand::<F>::RECORD_WORDS, Operand::<F>::TAIL_WORDS);
    let rows = results.len() / width;
    let mut loaded = [Loaded::new(simd); MAX_VECTORS];
    for block in blocks::<I, F>(panel) {
        // SAFETY: `blocks` checked the alignment.
        let fields = unsafe { [VectorFields::new(simd, block, 0), VectorFields::new(simd, block, 1)] };
        for v in 0..vectors {
            F::Scales::load(fields[v], &mut loaded[v]);
        }
        let mut block_excess = [zero; MAX_VECTORS];
        for step in 0..F::STEPS {
            let share = F::BYTES * width / F::STEPS;
            for line in 0..share.div_ceil(LINE) {
                simd.prefetch(block.as_ptr().wrapping_add(PREFETCH_DISTANCE + step * share + line * LINE));
            }
            let mut weights = [[zero; STEP_WORDS]; MAX_VECTORS];
            let mut excess = [[zero; 2]; MAX_VECTORS];
            for v in 0..vectors {
                weights[v] = F::weights(fields[v], step);
                if PAIRED {
                    for group in 0..F::STEP_GROUPS {
                        excess[v][group] =
                            pairing::excess(simd, F::LEVELS, of_group::<F, _>(&weights[v], group));
                    }
                }
            }
            let records = take(&mut batch, record_words * rows).chunks_exact(record_words);
            if const { F::Scales::MULTIPLES } {
                let mut multiples = [[zero; 2]; MAX_VECTORS];
                for v in 0..vectors {
                    for group in 0..F::STEP_GROUPS {
                        multiples[v][group] = loaded[v].multiples[step * F::STEP_GROUPS + group];
                        let term = simd.mul_int(excess[v][group], multiples[v][group]);
                        block_excess[v] = simd.add_int(block_excess[v], term);
                    }
                }
                for (record, sums) in records.zip(sums.chunks_exact_mut(width)) {
                    let mut totals = [zero; MAX_VECTORS];
                    for v in 0..vectors {
                        totals[v] = simd.load_int(&sums[v * I::LANES..]);
                    }
                    for group in 0..F::STEP_GROUPS {
                        let multiples = Some([multiples[0][group], multiples[1][group]]);
                        let terms = dots::<I, F, PAIRED>(simd, &weights, record, group, multiples);
                        for v in 0..vectors {
                            totals[v] = simd.add_int(totals[v], terms[v]);
                        }
                    }
                    for v in 0..vectors {
                        simd.store_int(totals[v], &mut sums[v * I::LANES..]);
                    }
                }
            } else {
                let first = step * F::STEP_GROUPS;
                let scales = [
                    Floats::<I>::of::<F>(&loaded, first),
                    Floats::<I>::of::<F>(&loaded, first + F::STEP_GROUPS - 1),
                ];
                let tails = take(&mut batch, tail_words * rows).chunks_exact(tail_words);
                for (record, (tail, results)) in records.zip(tails.zip(results.chunks_exact_mut(width))) {
                    for group in 0..F::STEP_GROUPS {
                        let mut sums = dots::<I, F, PAIRED>(simd, &weights, record, group, None);
                        for v in 0..vectors {
                            sums[v] = simd.sub_int(sums[v], excess[v][group]);
                        }
                        scales[group].add::<F>(simd, sums, tail, results);
                    }
                }
            }
        }
        if const { F::Scales::MULTIPLES } {
            let scales = Floats::<I>::of::<F>(&loaded, 0);
            let tails = take(&mut batch, tail_words * rows).chunks_exact(tail_words);
            for (sums, (tail, results)) in
                sums.chunks_exact_mut(width).zip(tails.zip(results.chunks_exact_mut(width)))
            {
                let mut totals = [zero; MAX_VECTORS];
                for v in 0..vectors {
                    totals[v] = simd.sub_int(simd.load_int(&sums[v * I::LANES..]), block_excess[v]);
                }
                scales.add::<F>(simd, totals, tail, results);
                for v in 0..vectors {
                    simd.store_int(zero, &mut sums[v * I::LANES..]);
                }
            }
        }
    }
}

#[inline(always)]
fn take<'a>(words: &mut &'a [i32], count: usize) -> &'a [i32] {
    words.split_off(..count).expect("a whole batch")
}

#[inline(always)]
fn of_group<F: Format, T>(words: &[T], group: usize) -> &[T] {
    let count = STEP_WORDS / F::STEP_GROUPS;
    &words[group * count..][..count]
}

/// One group's sums for one row of the batch, times `multiples`.
#[inline(always)]
fn dots<I: Simd, F: Format, const PAIRED: bool>(
    simd: I,
    weights: &[Words<I>; MAX_VECTORS],
    record: &[i32],
    group: usize,
    multiples: Option<[I::Int; MAX_VECTORS]>,
) -> [I::Int; MAX_VECTORS] {
    let start = if PAIRED || F::LEVELS.center != 0 { record[STEP_WORDS + group] } else { 0 };
    let weights = [of_group::<F, _>(&weights[0], group), of_group::<F, _>(&weights[1], group)];
    let group = Group { words: of_group::<F, _>(record, group), start };
    let mut sums =
        if PAIRED { pairing::dots(simd, weights, group) } else { [simd.splat_int(0); MAX_VECTORS] };
    for v in 0..panel_vectors::<I>() {
        sums[v] = match (PAIRED, multiples) {
            (true, None) => sums[v],
            (true, Some(multiples)) => simd.mul_int(sums[v], multiples[v]),
            (false, None) => simd.dot(F::LEVELS, weights[v], group),
            (false, Some(multiples)) => simd.scaled_dot(F::LEVELS, weights[v], group, multiples[v]),
        };
    }
    sums
}

/// The scales of the float step, copied so that they stay in registers while results are stored.
struct Floats<I: Simd> {
    scales: [I::Float; MAX_VECTORS],
    min_scales: [I::Float; MAX_VECTORS],
    min_pairs: [[I::Int; MAX_GROUPS / 2]; MAX_VECTORS],
}

impl<I: Simd> Floats<I> {
    #[inline(always)]
    fn of<F: Format>([a, b]: &[Loaded<I>; MAX_VECTORS], group: usize) -> Self {
        Self {
            scales: [a.scales[F::scale_of(group)], b.scales[F::scale_of(group)]],
            min_scales: [a.min_scale, b.min_scale],
            min_pairs: [a.min_pairs, b.min_pairs],
        }
    }

    /// Adds one row's exact sums, and their minimums' terms, to its results.
    #[inline(always)]
    fn add<F: Format>(&self, simd: I, sums: [I::Int; MAX_VECTORS], tail: &[i32], results: &mut [f32]) {
        let mut totals = self.scales;
        for v in 0..panel_vectors::<I>() {
            let mut term = simd.mul(simd.to_float(sums[v]), self.scales[v]);
            if F::Scales::MINS {
                let mut mins = simd.splat_int(0);
                for pair in 0..Operand::<F>::MIN_PAIRS {
                    mins = simd.dot_halves(mins, self.min_pairs[v][pair], simd.splat_int(tail[1 + pair]));
                }
                term = simd.mul_add(simd.to_float(mins), self.min_scales[v], term);
            }
            let row_scale = simd.with_bits(simd.splat_int(tail[0]));
            totals[v] = simd.mul_add(term, row_scale, simd.load(&results[v * I::LANES..]));
        }
        for v in 0..panel_vectors::<I>() {
            simd.store(totals[v], &mut results[v * I::LANES..]);
        }
    }
}
