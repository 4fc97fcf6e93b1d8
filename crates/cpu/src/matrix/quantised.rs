//! Panels of quantised weights, and the one kernel that multiplies them.
//!
//! The kernel unpacks 32 columns of a panel into registers, and sweeps them over every row of the
//! batch, so one row and sixty-four take the same path. A block's sum is an exact integer, and one
//! float step for each block adds it to the result.

use std::marker::PhantomData;

use chaski_formats::{WeightType, quant::Block};

use super::codes::{Codes, STEP, STEP_WORDS};
use super::fields::{MAX_VECTORS, RowFields, VectorFields, panel_rows, panel_vectors};
use super::operand::Operand;
use super::scales::{Loaded, Scales};
use super::{Batch, Layout, pairing};
use crate::Isa;
use crate::isa::with_simd;
use crate::memory::LINE;
use crate::simd::{Group, MAX_LANES, Simd};

const PREFETCH_DISTANCE: usize = 2048;

pub struct Quantised<C, S>(PhantomData<(C, S)>);

impl<C: Codes, S: Scales> Layout for Quantised<C, S> {
    fn panel_rows(&self, isa: Isa) -> usize {
        fn rows<I: Simd>(_: I) -> usize {
            panel_rows::<I>()
        }
        with_simd!(isa, |simd| rows(simd))
    }

    fn row_bytes(&self, columns: usize) -> usize {
        columns / S::BLOCK * Self::BLOCK_BYTES
    }

    fn operand_words(&self, columns: usize) -> usize {
        columns / S::BLOCK * Operand::<C, S>::BLOCK_WORDS
    }

    fn pack(&self, isa: Isa, weight_type: WeightType, stored: &[u8], columns: usize, panel: &mut [u8]) {
        with_simd!(isa, |simd| Self::pack_panel(simd, weight_type, stored, columns, panel));
    }

    fn read_row(&self, isa: Isa, panel: &[u8], row: usize, weights: &mut [f32]) {
        with_simd!(isa, |simd| Self::decode(simd, panel, row, weights));
    }

    unsafe fn prepare(&self, isa: Isa, input: &[f32], batch: Batch, row: usize) {
        // SAFETY: the caller's promise.
        with_simd!(isa, |simd| unsafe { Operand::<C, S>::prepare(simd, isa, input, batch, row) });
    }

    fn multiply(&self, isa: Isa, panel: &[u8], batch: &[i32], results: &mut [f32], sums: &mut [i32]) {
        with_simd!(isa, |simd| Self::multiply_panel(simd, isa, panel, batch, results, sums));
    }
}

impl<C: Codes, S: Scales> Quantised<C, S> {
    pub const LAYOUT: Self = Self(PhantomData);
    const STEPS: usize = Operand::<C, S>::STEPS;
    const STEP_GROUPS: usize = Operand::<C, S>::STEP_GROUPS;
    const GROUP_WORDS: usize = S::GROUP / 4;
    const BLOCK_BYTES: usize = S::BYTES + Self::STEPS * C::BYTES;
    /// Such a block has no group scale, so its sum never leaves the registers.
    const ONE_GROUP: bool = S::BLOCK == S::GROUP;

    #[inline(always)]
    fn pack_panel<I: Simd>(_: I, weight_type: WeightType, stored: &[u8], columns: usize, panel: &mut [u8]) {
        let split = weight_type.coding().expect("a quantised type").split;
        let (block_bytes, row_bytes) = (weight_type.block_bytes(), weight_type.bytes_for(columns));
        let (panel_rows, mut block) = (panel_rows::<I>(), Block::default());
        for (row, stored) in (0..panel_rows).zip(stored.chunks_exact(row_bytes)) {
            let packed_blocks = panel.chunks_exact_mut(Self::BLOCK_BYTES * panel_rows);
            for (stored, packed) in stored.chunks_exact(block_bytes).zip(packed_blocks) {
                split(stored, &mut block);
                let mut fields = RowFields { block: packed, panel_rows, row };
                S::pack(&block, &mut fields);
                for step in 0..Self::STEPS {
                    C::pack(&block.codes.as_chunks().0[step], &mut fields, S::BYTES + step * C::BYTES);
                }
            }
        }
    }

    #[inline(always)]
    fn blocks<I: Simd>(panel: &[u8]) -> std::slice::ChunksExact<'_, u8> {
        assert!(panel.as_ptr().cast::<i32>().is_aligned());
        panel.chunks_exact(Self::BLOCK_BYTES * panel_rows::<I>())
    }

    /// Unpacks the whole vector that holds the row, so that a layout needs no second decoder.
    #[inline(always)]
    fn decode<I: Simd>(simd: I, panel: &[u8], row: usize, weights: &mut [f32]) {
        let mut scales = Loaded::new(simd);
        for (block, weights) in Self::blocks::<I>(panel).zip(weights.chunks_exact_mut(S::BLOCK)) {
            // SAFETY: `blocks` checked the alignment.
            let fields = unsafe { VectorFields::new(simd, block, row / I::LANES) };
            S::load(fields, &mut scales);
            let scale = f32::from_bits(lane(simd, simd.bits(scales.scale), row) as u32);
            let min_scale = f32::from_bits(lane(simd, simd.bits(scales.min_scale), row) as u32);
            for (step, weights) in weights.chunks_exact_mut(STEP).enumerate() {
                let (words, mut codes) =
                    (C::unpack(fields, S::BYTES + step * C::BYTES), [[0; 4]; STEP_WORDS]);
                for word in 0..STEP_WORDS {
                    codes[word] = lane(simd, words[word], row).to_le_bytes();
                }
                for within in 0..Self::STEP_GROUPS {
                    let group = step * Self::STEP_GROUPS + within;
                    let unit = scale * lane(simd, scales.group_scales[group], row) as f32;
                    let mins = lane(simd, scales.min_pairs[group / 2], row);
                    let min =
                        if S::MINS { min_scale * f32::from((mins >> (group % 2 * 16)) as i16) } else { -0.0 };
                    for column in within * S::GROUP..(within + 1) * S::GROUP {
                        let code = f32::from(codes.as_flattened()[column]);
                        weights[column] = unit * (code - f32::from(C::LEVELS.center)) + min;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn multiply_panel<I: Simd>(
        simd: I,
        isa: Isa,
        panel: &[u8],
        batch: &[i32],
        results: &mut [f32],
        sums: &mut [i32],
    ) {
        results.fill(0.0);
        if !Self::ONE_GROUP {
            sums.fill(0);
        }
        if Operand::<C, S>::is_paired::<I>(isa, results.len() / panel_rows::<I>()) {
            Self::sweep::<I, true>(simd, panel, batch, results, sums);
        } else {
            Self::sweep::<I, false>(simd, panel, batch, results, sums);
        }
    }

    #[inline(always)]
    fn sweep<I: Simd, const PAIRED: bool>(
        simd: I,
        panel: &[u8],
        mut batch: &[i32],
        results: &mut [f32],
        sums: &mut [i32],
    ) {
        let (vectors, width, zero) = (panel_vectors::<I>(), panel_rows::<I>(), simd.splat_int(0));
        let (record_words, tail_words) = (Operand::<C, S>::RECORD_WORDS, Operand::<C, S>::TAIL_WORDS);
        let rows = results.len() / width;
        let mut scales = [Loaded::new(simd); MAX_VECTORS];
        for block in Self::blocks::<I>(panel) {
            let (mut records, rest) = batch.split_at(Self::STEPS * record_words * rows);
            let tails;
            (tails, batch) = rest.split_at(tail_words * rows);
            // SAFETY: `blocks` checked the alignment.
            let fields = unsafe { [VectorFields::new(simd, block, 0), VectorFields::new(simd, block, 1)] };
            for v in 0..vectors {
                S::load(fields[v], &mut scales[v]);
            }
            let mut excess = [zero; MAX_VECTORS];
            for step in 0..Self::STEPS {
                let share = Self::BLOCK_BYTES * width / Self::STEPS;
                for line in 0..share.div_ceil(LINE) {
                    simd.prefetch(
                        block.as_ptr().wrapping_add(PREFETCH_DISTANCE + step * share + line * LINE),
                    );
                }
                let mut weights = [[zero; STEP_WORDS]; MAX_VECTORS];
                let mut factors = [[zero; 2]; MAX_VECTORS];
                for v in 0..vectors {
                    weights[v] = C::unpack(fields[v], S::BYTES + step * C::BYTES);
                    for group in 0..Self::STEP_GROUPS {
                        factors[v][group] = scales[v].group_scales[step * Self::STEP_GROUPS + group];
                        if PAIRED {
                            let term = pairing::excess(simd, C::LEVELS, Self::part(&weights[v], group));
                            let term =
                                if Self::ONE_GROUP { term } else { simd.mul_int(term, factors[v][group]) };
                            excess[v] = simd.add_int(excess[v], term);
                        }
                    }
                }
                let step_records;
                (step_records, records) = records.split_at(record_words * rows);
                let step_records = step_records.chunks_exact(record_words);
                if Self::ONE_GROUP {
                    let ends = tails.chunks_exact(tail_words).zip(results.chunks_exact_mut(width));
                    for (record, (tail, results)) in step_records.zip(ends) {
                        for v in 0..vectors {
                            let sum = Self::dot::<I, PAIRED>(simd, &weights[v], record, 0, None);
                            let sum = simd.sub_int(sum, excess[v]);
                            Self::add_block(simd, sum, &scales[v], tail, &mut results[v * I::LANES..]);
                        }
                    }
                    continue;
                }
                for (record, sums) in step_records.zip(sums.chunks_exact_mut(width)) {
                    let mut totals = [zero; MAX_VECTORS];
                    for v in 0..vectors {
                        totals[v] = simd.load_int(&sums[v * I::LANES..]);
                        for group in 0..Self::STEP_GROUPS {
                            let factor = Some(factors[v][group]);
                            let term = Self::dot::<I, PAIRED>(simd, &weights[v], record, group, factor);
                            totals[v] = simd.add_int(totals[v], term);
                        }
                    }
                    for v in 0..vectors {
                        simd.store_int(totals[v], &mut sums[v * I::LANES..]);
                    }
                }
            }
            if !Self::ONE_GROUP {
                let ends = tails.chunks_exact(tail_words).zip(results.chunks_exact_mut(width));
                for (sums, (tail, results)) in sums.chunks_exact_mut(width).zip(ends) {
                    for v in 0..vectors {
                        let sum = simd.sub_int(simd.load_int(&sums[v * I::LANES..]), excess[v]);
                        simd.store_int(zero, &mut sums[v * I::LANES..]);
                        Self::add_block(simd, sum, &scales[v], tail, &mut results[v * I::LANES..]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn part<T>(words: &[T], group: usize) -> &[T] {
        &words[group * Self::GROUP_WORDS..][..Self::GROUP_WORDS]
    }

    /// One group's sum for one row of the batch, times `factor`.
    #[inline(always)]
    fn dot<I: Simd, const PAIRED: bool>(
        simd: I,
        weights: &[I::Int; STEP_WORDS],
        record: &[i32],
        group: usize,
        factor: Option<I::Int>,
    ) -> I::Int {
        let start = if PAIRED || C::LEVELS.center != 0 { record[STEP_WORDS + group] } else { 0 };
        let (weights, group) =
            (Self::part(weights, group), Group { words: Self::part(record, group), start });
        match (PAIRED, factor) {
            (true, None) => pairing::dot(simd, weights, group),
            (true, Some(factor)) => simd.mul_int(pairing::dot(simd, weights, group), factor),
            (false, None) => simd.dot(C::LEVELS, weights, group),
            (false, Some(factor)) => simd.scaled_dot(C::LEVELS, weights, group, factor),
        }
    }

    /// The float step: adds a block's exact sum, and its minimums' term, to `results`.
    #[inline(always)]
    fn add_block<I: Simd>(simd: I, sum: I::Int, scales: &Loaded<I>, tail: &[i32], results: &mut [f32]) {
        let mut term = simd.mul(simd.to_float(sum), scales.scale);
        if S::MINS {
            let mut mins = simd.splat_int(0);
            for pair in 0..Operand::<C, S>::MIN_PAIRS {
                mins = simd.dot_halves(mins, scales.min_pairs[pair], simd.splat_int(tail[1 + pair]));
            }
            term = simd.mul_add(simd.to_float(mins), scales.min_scale, term);
        }
        let row_scale = simd.with_bits(simd.splat_int(tail[0]));
        simd.store(simd.mul_add(term, row_scale, simd.load(results)), results);
    }
}

/// The lane of a vector that works on `row` of its panel.
#[inline(always)]
fn lane<I: Simd>(simd: I, vector: I::Int, row: usize) -> i32 {
    let mut lanes = [0; MAX_LANES];
    simd.store_int(vector, &mut lanes);
    lanes[row % I::LANES]
}
