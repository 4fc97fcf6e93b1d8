//! How the scales of a quantised block are stored.

use std::array::from_fn;

use chaski_formats::quant::Block;

use super::fields::{RowFields, VectorFields};
use crate::simd::{Simd, each_byte};

/// The most groups in a block.
pub const MAX_GROUPS: usize = 16;

/// A block's scales for a vector of rows; see [`Block`].
#[derive(Clone, Copy)]
pub struct Loaded<I: Simd> {
    pub scale: I::Float,
    /// Negated, so that its term is added.
    pub min_scale: I::Float,
    pub group_scales: [I::Int; MAX_GROUPS],
    /// The minimums of groups `2i` and `2i + 1`, in the halves of each lane.
    pub min_pairs: [I::Int; MAX_GROUPS / 2],
}

impl<I: Simd> Loaded<I> {
    #[inline(always)]
    pub fn new(simd: I) -> Self {
        let (one, zero) = (simd.splat_int(1), simd.splat(0.0));
        Self {
            scale: zero,
            min_scale: zero,
            group_scales: [one; MAX_GROUPS],
            min_pairs: [one; MAX_GROUPS / 2],
        }
    }
}

pub trait Scales: Sync + 'static {
    /// Columns in a block. Activations get a scale for each as many.
    const BLOCK: usize;
    /// Columns in a group: 16 or 32.
    const GROUP: usize;
    /// Whether groups have minimums.
    const MINS: bool;
    /// Bytes of a row for each block. They come before its codes.
    const BYTES: usize;

    fn pack(block: &Block, fields: &mut RowFields);

    /// Overwrites the parts of `loaded` that this kind of block has.
    fn load<I: Simd>(fields: VectorFields<I>, loaded: &mut Loaded<I>);
}

/// One f16 for 32 weights.
pub struct HalfScale;

impl Scales for HalfScale {
    const BLOCK: usize = 32;
    const GROUP: usize = 32;
    const MINS: bool = false;
    const BYTES: usize = 2;

    #[inline(always)]
    fn pack(block: &Block, fields: &mut RowFields) {
        fields.put(0, block.scale.to_ne_bytes());
    }

    #[inline(always)]
    fn load<I: Simd>(fields: VectorFields<I>, loaded: &mut Loaded<I>) {
        loaded.scale = fields.half(0);
    }
}

/// Two f16, and a scale and a minimum of 6 bits for each of eight groups.
///
/// Of those sixteen numbers, twelve take the low bits of the bytes of three words. The other four
/// are spread over the top two bits of the same bytes.
pub struct SixBitScales;

impl Scales for SixBitScales {
    const BLOCK: usize = 256;
    const GROUP: usize = 32;
    const MINS: bool = true;
    const BYTES: usize = 16;

    #[inline(always)]
    fn pack(block: &Block, fields: &mut RowFields) {
        fields.put(0, block.scale.to_ne_bytes());
        fields.put(2, (-block.min_scale).to_ne_bytes());
        let scales = |first: usize| u32::from_le_bytes(from_fn(|i| block.group_scales[first + i] as u8));
        // In this order, masking alternate bytes gives pairs of neighbours.
        let mins = |first: usize| u32::from_le_bytes([0, 2, 1, 3].map(|i| block.group_mins[first + i]));
        for (index, word) in [scales(0), scales(4), mins(0)].into_iter().enumerate() {
            let top = mins(4) << (6 - 2 * index) & each_byte(0xc0) as u32;
            fields.put(4 + 4 * index, (word | top).to_ne_bytes());
        }
    }

    #[inline(always)]
    fn load<I: Simd>(fields: VectorFields<I>, loaded: &mut Loaded<I>) {
        let simd = fields.simd;
        (loaded.scale, loaded.min_scale) = (fields.half(0), fields.half(2));
        let words = [fields.word(4), fields.word(8), fields.word(12)];
        for group in 0..8 {
            let byte = simd.shr(words[group / 4], 8 * (group as u32 % 4));
            loaded.group_scales[group] = simd.and(byte, simd.splat_int(63));
        }
        let mut mins = [words[2], simd.splat_int(0)];
        for index in 0..3 {
            let bits = simd.shr(words[index], 6 - 2 * index as u32);
            mins[1] = simd.or(mins[1], simd.and(bits, simd.splat_int(each_byte(3 << (2 * index)))));
        }
        for pair in 0..4 {
            let bytes = simd.shr(mins[pair / 2], 8 * (pair as u32 % 2));
            loaded.min_pairs[pair] = simd.and(bytes, simd.splat_int(0x003f_003f));
        }
    }
}

/// A signed byte for each of sixteen groups, and one f16.
pub struct ByteScales;

impl Scales for ByteScales {
    const BLOCK: usize = 256;
    const GROUP: usize = 16;
    const MINS: bool = false;
    const BYTES: usize = 18;

    #[inline(always)]
    fn pack(block: &Block, fields: &mut RowFields) {
        for (index, &scales) in block.group_scales.as_chunks::<4>().0.iter().enumerate() {
            fields.put(4 * index, scales.map(i8::cast_unsigned));
        }
        fields.put(16, block.scale.to_ne_bytes());
    }

    #[inline(always)]
    fn load<I: Simd>(fields: VectorFields<I>, loaded: &mut Loaded<I>) {
        let simd = fields.simd;
        for group in 0..16 {
            let on_top = simd.shl(fields.word(group / 4 * 4), 24 - 8 * (group as u32 % 4));
            loaded.group_scales[group] = simd.shr_signed(on_top, 24);
        }
        loaded.scale = fields.half(16);
    }
}
