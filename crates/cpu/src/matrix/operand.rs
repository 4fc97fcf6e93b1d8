//! Activations, rounded to bytes for a product with quantised weights.
//!
//! A batch is laid out in the order in which the kernel reads it. For each block there is, for
//! each step, a record for each row: its bytes, then each group's start. Then comes a tail for each
//! row: its scale, then its groups' sums in 16 bits each, if the weights have minimums.

use std::marker::PhantomData;

use super::codes::{Codes, STEP, STEP_WORDS};
use super::scales::Scales;
use super::{Batch, pairing};
use crate::Isa;
use crate::simd::{Simd, byte_sum, math};

const MAX_BLOCK: usize = 256;

/// The operand of weights with these codes and scales.
pub struct Operand<C, S>(PhantomData<(C, S)>);

impl<C: Codes, S: Scales> Operand<C, S> {
    pub const STEPS: usize = S::BLOCK / STEP;
    pub const STEP_GROUPS: usize = STEP / S::GROUP;
    pub const MIN_PAIRS: usize = if S::MINS { (S::BLOCK / S::GROUP).div_ceil(2) } else { 0 };
    pub const RECORD_WORDS: usize = STEP_WORDS + Self::STEP_GROUPS;
    pub const TAIL_WORDS: usize = 1 + Self::MIN_PAIRS;
    pub const BLOCK_WORDS: usize = Self::STEPS * Self::RECORD_WORDS + Self::TAIL_WORDS;

    #[inline(always)]
    fn may_pair<I: Simd>(isa: Isa) -> bool {
        I::FULL_BYTES && I::REGISTERS >= 32 && pairing::suits(C::LEVELS) && isa.pairs
    }

    #[inline(always)]
    pub fn is_paired<I: Simd>(isa: Isa, rows: usize) -> bool {
        Self::may_pair::<I>(isa) && rows >= pairing::FEWEST_ROWS
    }

    /// # Safety
    /// As for [`super::Layout::prepare`].
    #[inline(always)]
    pub unsafe fn prepare<I: Simd>(simd: I, isa: Isa, input: &[f32], batch: Batch, row: usize) {
        // The rounding must not depend on the batch, so it leaves room even when nothing is paired.
        let peak = if Self::may_pair::<I>(isa) { pairing::peak(C::LEVELS) } else { 127 };
        let paired = Self::is_paired::<I>(isa, batch.rows);
        for (index, input) in input.chunks_exact(S::BLOCK).enumerate() {
            let block = batch.words.row(index, Self::BLOCK_WORDS * batch.rows);
            let mut bytes = [0; MAX_BLOCK];
            let scale = math::round_to_bytes(simd, input, peak, &mut bytes);

            let tails = Self::STEPS * Self::RECORD_WORDS * batch.rows;
            // SAFETY: this tail belongs to this row alone.
            let tail = unsafe { block.at(tails + row * Self::TAIL_WORDS, Self::TAIL_WORDS).get_mut() };
            tail[0] = scale.to_bits() as i32;
            let sums: &mut [i16] = bytemuck::cast_slice_mut(&mut tail[1..]);

            for step in 0..Self::STEPS {
                // SAFETY: this record belongs to this row alone.
                let record = unsafe { block.row(step * batch.rows + row, Self::RECORD_WORDS).get_mut() };
                let bytes = &mut bytes[step * STEP..][..STEP];
                for (group, bytes) in bytes.chunks_exact_mut(S::GROUP).enumerate() {
                    if S::MINS {
                        sums[step * Self::STEP_GROUPS + group] = byte_sum(bytes) as i16;
                    }
                    let start = simd.start(C::LEVELS, bytes);
                    record[STEP_WORDS + group] =
                        start + if paired { pairing::raise(C::LEVELS, bytes) } else { 0 };
                }
                bytemuck::cast_slice_mut(&mut record[..STEP_WORDS]).copy_from_slice(bytes);
            }
        }
    }
}
