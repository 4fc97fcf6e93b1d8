//! How the integers of a quantised row are stored, a step of 32 columns at a time.

use super::fields::{RowFields, VectorFields};
use crate::simd::{Levels, Simd, each_byte};

/// Columns that are unpacked together.
pub const STEP: usize = 32;
/// Words of four bytes in an unpacked step.
pub const STEP_WORDS: usize = STEP / 4;

pub trait Codes: Sync + 'static {
    /// Bytes of a row for each step.
    const BYTES: usize;
    /// The range of what [`Self::unpack`] gives.
    const LEVELS: Levels;

    fn pack(codes: &[u8; STEP], fields: &mut RowFields, offset: usize);

    /// A byte for each column, in order, four to a lane.
    fn unpack<I: Simd>(fields: VectorFields<I>, offset: usize) -> [I::Int; STEP_WORDS];
}

/// Codes of `BITS` bits, cut into planes of 8, 4, 2 or 1 from the lowest bits up.
///
/// A plane of `n` bits takes `n` words. Unpacked word `w` lies in its word `w % n`, shifted up by
/// `w / n * n` within each byte.
pub struct Planes<const BITS: usize, const CENTER: u8>;

impl<const BITS: usize, const CENTER: u8> Planes<BITS, CENTER> {
    /// The bits of a code that wider planes hold.
    const fn below(plane: usize) -> usize {
        BITS & !(2 * plane - 1)
    }

    #[inline(always)]
    fn pack_plane<const N: usize>(codes: &[u8; STEP], fields: &mut RowFields, offset: usize) {
        if BITS & N == 0 {
            return;
        }
        let (below, mask) = (Self::below(N), each_byte(u8::MAX >> (8 - N)) as u32);
        let words: [u32; STEP_WORDS] = bytemuck::cast(*codes);
        let mut plane = [0; N];
        for word in 0..STEP_WORDS {
            plane[word % N] |= (words[word] >> below & mask) << (word / N * N);
        }
        for word in 0..N {
            fields.put(offset + 4 * (below + word), plane[word].to_ne_bytes());
        }
    }

    #[inline(always)]
    fn add_plane<I: Simd, const N: usize>(
        fields: VectorFields<I>,
        offset: usize,
        words: &mut [I::Int; STEP_WORDS],
    ) {
        if BITS & N == 0 {
            return;
        }
        let (simd, below) = (fields.simd, Self::below(N));
        let mask = simd.splat_int(each_byte(u8::MAX >> (8 - N) << below));
        for word in 0..STEP_WORDS {
            let (plane, at) = (fields.word(offset + 4 * (below + word % N)), word / N * N);
            let distance = at.abs_diff(below) as u32;
            let moved = if at > below { simd.shr(plane, distance) } else { simd.shl(plane, distance) };
            words[word] = simd.or(words[word], simd.and(moved, mask));
        }
    }
}

impl<const BITS: usize, const CENTER: u8> Codes for Planes<BITS, CENTER> {
    const BYTES: usize = 4 * BITS;
    const LEVELS: Levels = Levels { max: u8::MAX >> (8 - BITS), center: CENTER };

    #[inline(always)]
    fn pack(codes: &[u8; STEP], fields: &mut RowFields, offset: usize) {
        Self::pack_plane::<8>(codes, fields, offset);
        Self::pack_plane::<4>(codes, fields, offset);
        Self::pack_plane::<2>(codes, fields, offset);
        Self::pack_plane::<1>(codes, fields, offset);
    }

    #[inline(always)]
    fn unpack<I: Simd>(fields: VectorFields<I>, offset: usize) -> [I::Int; STEP_WORDS] {
        let mut words = [fields.simd.splat_int(0); STEP_WORDS];
        Self::add_plane::<I, 8>(fields, offset, &mut words);
        Self::add_plane::<I, 4>(fields, offset, &mut words);
        Self::add_plane::<I, 2>(fields, offset, &mut words);
        Self::add_plane::<I, 1>(fields, offset, &mut words);
        words
    }
}
