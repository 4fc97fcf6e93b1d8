//! Codes that are stored as indexes into a codebook, in blocks of eight steps.
//!
//! Each 16-bit half of a lane looks up one entry. Shifting and masking the result gives words whose
//! columns are out of order, and activations are put in that order instead.
//!
//! Indexes are taken four at a time. Their low bytes are one word for each step, and each higher
//! bit is one word for the block, with a bit of each byte for each step.

use std::array::from_fn;

use chaski_formats::quant::Block;

use super::codes::{Codes, Entries, Plane, STEP, STEP_WORDS, Words};
use super::fields::{RowFields, VectorFields};
use crate::simd::{Simd, Table, each_byte};

const STEPS: usize = 8;

/// Indexes of `BITS` bits, for `WEIGHTS` columns each. Above its magnitude, a code has a flag bit,
/// which is stored for each weight if it is a `SIGN`, and otherwise as one more bit of the index.
pub struct Indexes<const BITS: usize, const WEIGHTS: usize, const SIGN: bool>;

impl<const BITS: usize, const WEIGHTS: usize, const SIGN: bool> Indexes<BITS, WEIGHTS, SIGN> {
    const FLAG_BIT: usize = if WEIGHTS == 8 { 2 } else { 3 };
    const FOURS: usize = STEP / WEIGHTS / 4;
    const HIGH_BITS: usize = BITS - 8 + if SIGN { 0 } else { 1 };
    const FOUR_BYTES: usize = 4 * (STEPS + Self::HIGH_BITS);
    /// Words that one look-up gives.
    const WORDS: usize = WEIGHTS / 2;

    /// One bit of each of a step's four indexes, at the bottom of its byte.
    #[inline(always)]
    fn high_bit<I: Simd>(fields: VectorFields<I>, offset: usize, step: usize, bit: usize) -> I::Int {
        let (simd, plane) = (fields.simd, fields.word(offset + 4 * (STEPS + bit - 8)));
        simd.and(simd.shr(plane, step as u32), simd.splat_int(each_byte(1)))
    }

    #[inline(always)]
    fn signs(offset: usize, step: usize) -> Plane<1> {
        Plane { below: Self::FLAG_BIT, offset: offset + Self::FOURS * Self::FOUR_BYTES + 4 * step }
    }
}

impl<const BITS: usize, const WEIGHTS: usize, const SIGN: bool> Codes for Indexes<BITS, WEIGHTS, SIGN> {
    const BYTES: usize = Self::FOURS * Self::FOUR_BYTES + if SIGN { 4 * STEPS } else { 0 };
    const MAX: u8 = (2 << Self::FLAG_BIT) - 1;

    #[inline(always)]
    fn column(byte: usize) -> usize {
        let word = byte / 4;
        (word - word % Self::WORDS) * 4 + byte % 4 * Self::WORDS + word % Self::WORDS
    }

    #[inline(always)]
    fn pack(block: &Block, _: usize, fields: &mut RowFields, offset: usize) {
        for four in 0..Self::FOURS {
            let (offset, mut high) = (offset + four * Self::FOUR_BYTES, [0; 4]);
            for step in 0..STEPS {
                // In this order, masking alternate bytes gives pairs of neighbours.
                let indexes = [0, 2, 1, 3].map(|within| {
                    let entry = 4 * (step * Self::FOURS + four) + within;
                    let flag = if SIGN { 0 } else { block.codes[entry * WEIGHTS] >> Self::FLAG_BIT };
                    block.entries[entry] | u16::from(flag) << BITS
                });
                fields.put(offset + 4 * step, indexes.map(|index| index as u8));
                let high_bytes = u32::from_ne_bytes(indexes.map(|index| (index >> 8) as u8));
                for bit in 0..Self::HIGH_BITS {
                    high[bit] |= (high_bytes >> bit & each_byte(1) as u32) << step;
                }
            }
            for bit in 0..Self::HIGH_BITS {
                fields.put(offset + 4 * (STEPS + bit), high[bit].to_ne_bytes());
            }
        }
        if SIGN {
            for (step, codes) in block.codes.as_chunks::<STEP>().0.iter().enumerate() {
                let ordered: [u8; STEP] = from_fn(|byte| codes[Self::column(byte)]);
                Self::signs(offset, step).pack(&bytemuck::cast(ordered), fields);
            }
        }
    }

    #[inline(always)]
    fn look_up<I: Simd>(fields: VectorFields<I>, offset: usize, codebook: &Table, entries: &mut Entries<I>) {
        let simd = fields.simd;
        let (low_bytes, high_bytes) = (simd.splat_int(0x00ff_00ff), simd.splat_int(!0x00ff_00ff));
        for four in 0..Self::FOURS {
            let offset = offset + four * Self::FOUR_BYTES;
            for step in 0..STEPS {
                let (low, mut high) = (fields.word(offset + 4 * step), simd.splat_int(0));
                for bit in 8..BITS {
                    high = simd.or(high, simd.shl(Self::high_bit(fields, offset, step, bit), bit as u32 - 8));
                }
                entries[four][step] = [
                    simd.or(simd.and(low, low_bytes), simd.and(simd.shl(high, 8), high_bytes)),
                    simd.or(simd.and(simd.shr(low, 8), low_bytes), simd.and(high, high_bytes)),
                ];
            }
            simd.look_up_halves(codebook, &mut entries[four]);
        }
    }

    #[inline(always)]
    fn unpack<I: Simd>(
        fields: VectorFields<I>,
        offset: usize,
        step: usize,
        entries: &Entries<I>,
    ) -> Words<I> {
        let (simd, zero) = (fields.simd, fields.simd.splat_int(0));
        let (low_bytes, mut words) = (simd.splat_int(0x00ff_00ff), [zero; STEP_WORDS]);
        for four in 0..Self::FOURS {
            let flags = if SIGN {
                zero
            } else {
                Self::high_bit(fields, offset + four * Self::FOUR_BYTES, step, BITS)
            };
            let (flags, entries) = (simd.shl(flags, Self::FLAG_BIT as u32), entries[four][step]);
            for half in 0..2 {
                let flags = simd.and(simd.shr(flags, 8 * half as u32), low_bytes);
                let flags = simd.or(flags, simd.shl(flags, 8));
                for word in 0..Self::WORDS {
                    let moved = simd.shr(entries[half], (word * 16 / WEIGHTS) as u32);
                    let magnitudes = simd.and(moved, simd.splat_int(each_byte(Self::MAX / 2)));
                    words[(2 * four + half) * Self::WORDS + word] = simd.or(magnitudes, flags);
                }
            }
        }
        if SIGN {
            Self::signs(offset, step).add_to(fields, &mut words);
        }
        words
    }
}
