//! The one kernel that multiplies quantised weights.
//!
//! It unpacks 32 columns of a panel into registers, and sweeps them over every row of the batch, so
//! one row and sixty-four take the same path. A span's sum is an exact integer, and one float step
//! for each span adds it to the result.

use std::marker::PhantomData;

use super::codes::{Entries, STEP_WORDS, Words, no_entries};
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
    let mut entries = [no_entries(simd); MAX_VECTORS];
    for block in blocks::<I, F>(panel) {
        // SAFETY: `blocks` checked the alignment.
        let fields = unsafe { [VectorFields::new(simd, block, 0), VectorFields::new(simd, block, 1)] };
        for v in 0..vectors {
            F::Scales::load(fields[v], &mut loaded[v]);
            F::look_up(fields[v], &mut entries[v]);
        }
        let mut block_excess = [zero; MAX_VECTORS];
        for step in 0..F::STEPS {
            let share = F::BYTES * width / F::STEPS;
            for line in 0..share.div_ceil(LINE) {
                simd.prefetch(block.as_ptr().wrapping_add(PREFETCH_DISTANCE + step * share + line * LINE));
            }
            let unpacked = Unpacked::<I, F, PAIRED>::new(simd, fields, &loaded, &entries, step);
            let records = take(&mut batch, record_words * rows);
            if const { F::Scales::MULTIPLES } {
                unpacked.add_excess(&mut block_excess);
                let done = if const { I::MULTIPLIES_TWO_ROWS } {
                    unpacked.add_integers::<2>(records, sums)
                } else {
                    0
                };
                unpacked.add_integers::<1>(&records[done * record_words..], &mut sums[done * width..]);
            } else {
                let tails = take(&mut batch, tail_words * rows);
                let done = if const { I::MULTIPLIES_TWO_ROWS } {
                    unpacked.add_floats::<2>(records, tails, results)
                } else {
                    0
                };
                let (records, tails) = (&records[done * record_words..], &tails[done * tail_words..]);
                unpacked.add_floats::<1>(records, tails, &mut results[done * width..]);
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

/// One step of a panel, in registers. The arrays have an item for each group, and then each vector.
struct Unpacked<I: Simd, F, const PAIRED: bool> {
    simd: I,
    weights: [Words<I>; MAX_VECTORS],
    excess: [[I::Int; MAX_VECTORS]; 2],
    multiples: [[I::Int; MAX_VECTORS]; 2],
    scales: [Floats<I>; 2],
    format: PhantomData<F>,
}

impl<I: Simd, F: Format, const PAIRED: bool> Unpacked<I, F, PAIRED> {
    const VECTORS: usize = panel_vectors::<I>();
    const WIDTH: usize = panel_rows::<I>();

    #[inline(always)]
    fn new(
        simd: I,
        fields: [VectorFields<I>; MAX_VECTORS],
        loaded: &[Loaded<I>; MAX_VECTORS],
        entries: &[Entries<I>; MAX_VECTORS],
        step: usize,
    ) -> Self {
        let (zero, first) = (simd.splat_int(0), step * F::STEP_GROUPS);
        let mut weights = [[zero; STEP_WORDS]; MAX_VECTORS];
        let (mut excess, mut multiples) = ([[zero; MAX_VECTORS]; 2], [[zero; MAX_VECTORS]; 2]);
        for v in 0..Self::VECTORS {
            weights[v] = F::weights(fields[v], &entries[v], step);
            for group in 0..F::STEP_GROUPS {
                multiples[group][v] = loaded[v].multiples[first + group];
                if PAIRED {
                    excess[group][v] = pairing::excess(simd, F::LEVELS, of_group::<F, _>(&weights[v], group));
                }
            }
        }
        let scales = [Floats::of::<F>(loaded, first), Floats::of::<F>(loaded, first + F::STEP_GROUPS - 1)];
        Self { simd, weights, excess, multiples, scales, format: PhantomData }
    }

    #[inline(always)]
    fn add_excess(&self, totals: &mut [I::Int; MAX_VECTORS]) {
        for group in 0..F::STEP_GROUPS {
            for v in 0..Self::VECTORS {
                let term = self.simd.mul_int(self.excess[group][v], self.multiples[group][v]);
                totals[v] = self.simd.add_int(totals[v], term);
            }
        }
    }

    /// Adds this step to the rows' integer sums, `R` rows at a time. Returns how many rows it took.
    #[inline(always)]
    fn add_integers<const R: usize>(&self, records: &[i32], sums: &mut [i32]) -> usize {
        let (simd, records) = (self.simd, records.chunks_exact(R * Operand::<F>::RECORD_WORDS));
        let rows = R * records.len();
        for (records, sums) in records.zip(sums.chunks_exact_mut(R * Self::WIDTH)) {
            let mut totals = self.dots::<R>(records, 0);
            let second = if F::STEP_GROUPS == 2 { Some(self.dots::<R>(records, 1)) } else { None };
            for r in 0..R {
                for v in 0..Self::VECTORS {
                    let sums = &mut sums[r * Self::WIDTH + v * I::LANES..];
                    totals[r][v] = simd.add_int(simd.load_int(sums), totals[r][v]);
                    if let Some(second) = second {
                        totals[r][v] = simd.add_int(totals[r][v], second[r][v]);
                    }
                    simd.store_int(totals[r][v], sums);
                }
            }
        }
        rows
    }

    /// The same, where each step ends in the float step.
    #[inline(always)]
    fn add_floats<const R: usize>(&self, records: &[i32], tails: &[i32], results: &mut [f32]) -> usize {
        let (records, tail_words) =
            (records.chunks_exact(R * Operand::<F>::RECORD_WORDS), Operand::<F>::TAIL_WORDS);
        let rows = R * records.len();
        let ends = tails.chunks_exact(R * tail_words).zip(results.chunks_exact_mut(R * Self::WIDTH));
        for (records, (tails, results)) in records.zip(ends) {
            for group in 0..F::STEP_GROUPS {
                let mut sums = self.dots::<R>(records, group);
                for r in 0..R {
                    for v in 0..Self::VECTORS {
                        sums[r][v] = self.simd.sub_int(sums[r][v], self.excess[group][v]);
                    }
                    let (tail, results) = (&tails[r * tail_words..], &mut results[r * Self::WIDTH..]);
                    self.scales[group].add::<F>(self.simd, sums[r], tail, results);
                }
            }
        }
        rows
    }

    /// One group's sums for one or two rows of the batch, times its multiple if it has one.
    #[inline(always)]
    fn dots<const R: usize>(&self, records: &[i32], group: usize) -> [[I::Int; MAX_VECTORS]; R] {
        let simd = self.simd;
        let weights = [of_group::<F, _>(&self.weights[0], group), of_group::<F, _>(&self.weights[1], group)];
        let (first, last) = (Self::activations(records, 0, group), Self::activations(records, R - 1, group));
        let mut sums =
            [if PAIRED { pairing::dots(simd, weights, first) } else { [simd.splat_int(0); MAX_VECTORS] }; R];
        for v in 0..Self::VECTORS {
            let multiple = self.multiples[group][v];
            if R == 2 {
                [sums[0][v], sums[R - 1][v]] = simd.two_dots(F::LEVELS, weights[v], [first, last]);
            } else if !PAIRED && F::Scales::MULTIPLES {
                sums[0][v] = simd.scaled_dot(F::LEVELS, weights[v], first, multiple);
                continue;
            } else if !PAIRED {
                sums[0][v] = simd.dot(F::LEVELS, weights[v], first);
            }
            if F::Scales::MULTIPLES {
                for r in 0..R {
                    sums[r][v] = simd.mul_int(sums[r][v], multiple);
                }
            }
        }
        sums
    }

    #[inline(always)]
    fn activations(records: &[i32], row: usize, group: usize) -> Group<'_> {
        let record = &records[row * Operand::<F>::RECORD_WORDS..];
        let start = if PAIRED || F::LEVELS.center != 0 { record[STEP_WORDS + group] } else { 0 };
        Group { words: of_group::<F, _>(record, group), start }
    }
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
