//! How the integers of a quantised row are stored, and unpacked a step of 32 columns at a time.

use chaski_formats::quant::Block;

use super::fields::{RowFields, VectorFields};
use crate::simd::{Halves, Simd, Table, each_byte};

/// Columns that are unpacked together.
pub const STEP: usize = 32;
/// Words of four bytes in an unpacked step.
pub const STEP_WORDS: usize = STEP / 4;

pub trait Codes: Sync + 'static {
    /// Bytes of a row for each 256 columns.
    const BYTES: usize;
    /// The largest code.
    const MAX: u8;

    /// The column of a step that each unpacked byte stands for. None leaves its group of 16.
    #[inline(always)]
    fn column(byte: usize) -> usize {
        byte
    }

    fn pack(block: &Block, steps: usize, fields: &mut RowFields, offset: usize);

    /// Finds a block's entries, if the type has a codebook.
    #[inline(always)]
    fn look_up<I: Simd>(_: VectorFields<I>, _offset: usize, _codebook: &Table, _: &mut Entries<I>) {}

    /// A code for each column, four to a lane.
    fn unpack<I: Simd>(fields: VectorFields<I>, offset: usize, step: usize, entries: &Entries<I>)
    -> Words<I>;
}

/// A block's codebook entries: up to two fours of them for each step.
pub type Entries<I> = [Halves<I>; 2];
pub type Words<I> = [<I as Simd>::Int; STEP_WORDS];

#[inline(always)]
pub fn no_entries<I: Simd>(simd: I) -> Entries<I> {
    [[[simd.splat_int(0); _]; _]; _]
}

#[inline(always)]
pub fn step_words(block: &Block, step: usize) -> [u32; STEP_WORDS] {
    bytemuck::cast(block.codes.as_chunks::<STEP>().0[step])
}

/// `N` bits of each code of a step, from bit `below` up, in `N` words. Unpacked word `w` lies in
/// word `w % N`, shifted up by `w / N * N` within each byte.
pub struct Plane<const N: usize> {
    pub below: usize,
    pub offset: usize,
}

impl<const N: usize> Plane<N> {
    #[inline(always)]
    pub fn pack(self, words: &[u32; STEP_WORDS], fields: &mut RowFields) {
        let (mut plane, mask) = ([0; N], each_byte(u8::MAX >> (8 - N)) as u32);
        for word in 0..STEP_WORDS {
            plane[word % N] |= (words[word] >> self.below & mask) << (word / N * N);
        }
        for word in 0..N {
            fields.put(self.offset + 4 * word, plane[word].to_ne_bytes());
        }
    }

    #[inline(always)]
    pub fn add_to<I: Simd>(self, fields: VectorFields<I>, words: &mut Words<I>) {
        let (simd, below) = (fields.simd, self.below);
        let mask = simd.splat_int(each_byte(u8::MAX >> (8 - N) << below));
        for word in 0..STEP_WORDS {
            let (plane, at) = (fields.word(self.offset + 4 * (word % N)), word / N * N);
            let distance = at.abs_diff(below) as u32;
            let moved = if at > below { simd.shr(plane, distance) } else { simd.shl(plane, distance) };
            words[word] = simd.or(words[word], simd.and(moved, mask));
        }
    }
}

/// Codes of `BITS` bits, cut into planes of 8, 4, 2 or 1 from the lowest bits up.
pub struct Planes<const BITS: usize>;

/// Calls a method of each plane that `BITS` has. Planes that it lacks are never compiled.
macro_rules! each_plane {
    ($offset:expr, $step:expr, $method:ident $arguments:tt) => {
        each_plane!($offset, $step, $method $arguments, 8 4 2 1)
    };
    ($offset:expr, $step:expr, $method:ident $arguments:tt, $($n:literal)*) => {$(
        if const { BITS & $n != 0 } {
            let below = BITS & !(2 * $n - 1);
            Plane::<$n> { below, offset: $offset + 4 * (BITS * $step + below) }.$method $arguments;
        }
    )*};
}

impl<const BITS: usize> Codes for Planes<BITS> {
    const BYTES: usize = 32 * BITS;
    const MAX: u8 = u8::MAX >> (8 - BITS);

    #[inline(always)]
    fn pack(block: &Block, steps: usize, fields: &mut RowFields, offset: usize) {
        for step in 0..steps {
            let words = step_words(block, step);
            each_plane!(offset, step, pack(&words, fields));
        }
    }

    #[inline(always)]
    fn unpack<I: Simd>(fields: VectorFields<I>, offset: usize, step: usize, _: &Entries<I>) -> Words<I> {
        let mut words = [fields.simd.splat_int(0); STEP_WORDS];
        each_plane!(offset, step, add_to(fields, &mut words));
        words
    }
}

/// Codes below 3, in a block of eight steps. A byte for each step holds five of them as a fraction
/// in base 3. The other three words of a step take two bits a code, in words that four steps share.
pub struct Trits;

impl Trits {
    const IN_A_BYTE: usize = 5;

    #[inline(always)]
    fn shared_word(step: usize, word: usize) -> usize {
        4 * (8 + step / 4 * 3 + word - Self::IN_A_BYTE)
    }
}

impl Codes for Trits {
    const BYTES: usize = 4 * (8 + 6);
    const MAX: u8 = 2;

    #[inline(always)]
    fn pack(block: &Block, steps: usize, fields: &mut RowFields, offset: usize) {
        let mut shared = [0; STEP_WORDS];
        for step in 0..steps {
            let words = step_words(block, step);
            let digits = words[..Self::IN_A_BYTE].iter().fold(0, |digits, word| 3 * digits + word);
            let fraction = |digits: u8| (u16::from(digits) * 256).div_ceil(243) as u8;
            fields.put(offset + 4 * step, digits.to_ne_bytes().map(fraction));
            for word in Self::IN_A_BYTE..STEP_WORDS {
                shared[word] = shared[word] >> 2 & each_byte(63) as u32 | words[word] << 6;
                fields.put(offset + Self::shared_word(step, word), shared[word].to_ne_bytes());
            }
        }
    }

    #[inline(always)]
    fn unpack<I: Simd>(fields: VectorFields<I>, offset: usize, step: usize, _: &Entries<I>) -> Words<I> {
        let (simd, fractions) = (fields.simd, fields.word(offset + 4 * step));
        let (low_bytes, high_bytes) = (simd.splat_int(0x00ff_00ff), simd.splat_int(!0x00ff_00ff));
        let (mut words, mut halves) = ([fractions; STEP_WORDS], [fractions, simd.shr(fractions, 8)]);
        for word in 0..Self::IN_A_BYTE {
            // Tripling a fraction carries its first digit into the byte above.
            for half in 0..2 {
                let fraction = simd.and(halves[half], low_bytes);
                halves[half] = simd.add_int(fraction, simd.add_int(fraction, fraction));
            }
            let even = simd.and(simd.shr(halves[0], 8), low_bytes);
            words[word] = simd.or(even, simd.and(halves[1], high_bytes));
        }
        for word in Self::IN_A_BYTE..STEP_WORDS {
            let shared = fields.word(offset + Self::shared_word(step, word));
            words[word] = simd.and(simd.shr(shared, 2 * (step as u32 % 4)), simd.splat_int(each_byte(3)));
        }
        words
    }
}
