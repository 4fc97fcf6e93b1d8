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
use super::scales::{Loaded, Scales};
use crate::Isa;
use crate::memory::LINE;
use crate::simd::{Group, Simd};

const PREFETCH_DISTANCE: usize = 2048;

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
                        for group in 0..F::STEP_GROUPS {
                            let multiple = Some(multiples[v][group]);
                            let term = dot::<I, F, PAIRED>(simd, &weights[v], record, group, multiple);
                            totals[v] = simd.add_int(totals[v], term);
                        }
                    }
                    for v in 0..vectors {
                        simd.store_int(totals[v], &mut sums[v * I::LANES..]);
                    }
                }
            } else {
                let tails = take(&mut batch, tail_words * rows).chunks_exact(tail_words);
                for (record, (tail, results)) in records.zip(tails.zip(results.chunks_exact_mut(width))) {
                    let mut totals = [simd.splat(0.0); MAX_VECTORS];
                    for v in 0..vectors {
                        totals[v] = simd.load(&results[v * I::LANES..]);
                        for group in 0..F::STEP_GROUPS {
                            let sum = dot::<I, F, PAIRED>(simd, &weights[v], record, group, None);
                            let sum = simd.sub_int(sum, excess[v][group]);
                            let part = F::scale_of(step * F::STEP_GROUPS + group);
                            totals[v] = add_span::<I, F>(simd, totals[v], sum, &loaded[v], part, tail);
                        }
                    }
                    for v in 0..vectors {
                        simd.store(totals[v], &mut results[v * I::LANES..]);
                    }
                }
            }
        }
        if const { F::Scales::MULTIPLES } {
            let tails = take(&mut batch, tail_words * rows).chunks_exact(tail_words);
            for (sums, (tail, results)) in
                sums.chunks_exact_mut(width).zip(tails.zip(results.chunks_exact_mut(width)))
            {
                for v in 0..vectors {
                    let (sums, results) = (&mut sums[v * I::LANES..], &mut results[v * I::LANES..]);
                    let sum = simd.sub_int(simd.load_int(sums), block_excess[v]);
                    simd.store_int(zero, sums);
                    simd.store(add_span::<I, F>(simd, simd.load(results), sum, &loaded[v], 0, tail), results);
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

/// One group's sum for one row of the batch, times `multiple`.
#[inline(always)]
fn dot<I: Simd, F: Format, const PAIRED: bool>(
    simd: I,
    weights: &Words<I>,
    record: &[i32],
    group: usize,
    multiple: Option<I::Int>,
) -> I::Int {
    let start = if PAIRED || F::LEVELS.center != 0 { record[STEP_WORDS + group] } else { 0 };
    let (weights, group) =
        (of_group::<F, _>(weights, group), Group { words: of_group::<F, _>(record, group), start });
    if PAIRED {
        let sum = pairing::dot(simd, weights, group);
        return if let Some(multiple) = multiple { simd.mul_int(sum, multiple) } else { sum };
    }
    match multiple {
        None => simd.dot(F::LEVELS, weights, group),
        Some(multiple) => simd.scaled_dot(F::LEVELS, weights, group, multiple),
    }
}

/// The float step: adds an exact sum, and its minimums' term, to `total`.
#[inline(always)]
fn add_span<I: Simd, F: Format>(
    simd: I,
    total: I::Float,
    sum: I::Int,
    loaded: &Loaded<I>,
    part: usize,
    tail: &[i32],
) -> I::Float {
    let mut term = simd.mul(simd.to_float(sum), loaded.scales[part]);
    if F::Scales::MINS {
        let mut mins = simd.splat_int(0);
        for pair in 0..Operand::<F>::MIN_PAIRS {
            mins = simd.dot_halves(mins, loaded.min_pairs[pair], simd.splat_int(tail[1 + pair]));
        }
        term = simd.mul_add(simd.to_float(mins), loaded.min_scale, term);
    }
    simd.mul_add(term, simd.with_bits(simd.splat_int(tail[0])), total)
}
