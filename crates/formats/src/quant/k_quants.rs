//! Types whose blocks of 256 weights have a small integer scale for each group.

use super::bits::{add_planes, field, half_at, split_planes};
use super::{Block, Coding, Definition, encode};

pub(super) const Q2_K: Definition = Definition::coded(10, 256, 84, Coding::linear(16, 0, split_q2_k));
pub(super) const Q3_K: Definition = Definition::coded(11, 256, 110, Coding::linear(16, 4, split_q3_k));
pub(super) const Q4_K: Definition =
    Definition::coded(12, 256, 144, Coding::linear(32, 0, split_q4_k)).with_encoder(encode::q4_k);
pub(super) const Q5_K: Definition =
    Definition::coded(13, 256, 176, Coding::linear(32, 0, split_q5_k)).with_encoder(encode::q5_k);
pub(super) const Q6_K: Definition =
    Definition::coded(14, 256, 210, Coding::linear(16, 32, split_q6_k)).with_encoder(encode::q6_k);

/// The two low bits of every code.
#[inline(always)]
pub(super) fn split_pairs(bytes: &[u8; 64], block: &mut Block) {
    for half in 0..2 {
        split_planes::<2, 32>(field(bytes, 32 * half), &mut block.codes[128 * half..]);
    }
}

#[inline]
fn split_q2_k(bytes: &[u8], block: &mut Block) {
    let scales_and_mins = field::<16>(bytes, 0);
    block.group_scales = scales_and_mins.map(|byte| (byte & 15).cast_signed());
    block.group_mins = scales_and_mins.map(|byte| byte >> 4);
    split_pairs(field(bytes, 16), block);
    block.scale = half_at(bytes, 80);
    block.min_scale = half_at(bytes, 82);
}

#[inline]
fn split_q3_k(bytes: &[u8], block: &mut Block) {
    split_pairs(field(bytes, 32), block);
    add_planes::<1, 32>(field(bytes, 0), 2, &mut block.codes);
    let mut scales = [0; 16];
    split_planes::<4, 8>(field(bytes, 96), &mut scales);
    add_planes::<2, 4>(field(bytes, 104), 4, &mut scales);
    block.group_scales = scales.map(|scale| scale.cast_signed() - 32);
    block.scale = half_at(bytes, 108);
}

/// Two f16 scales, eight 6-bit scales and minimums in twelve bytes, and 128 bytes of nibbles.
#[inline(always)]
fn split_header_and_nibbles(bytes: &[u8], nibbles_at: usize, block: &mut Block) {
    block.scale = half_at(bytes, 0);
    block.min_scale = half_at(bytes, 2);
    let packed = field::<12>(bytes, 4);
    for group in 0..4 {
        let (scale, min, low_halves) = (packed[group], packed[group + 4], packed[group + 8]);
        block.group_scales[group] = (scale & 63) as i8;
        block.group_mins[group] = min & 63;
        block.group_scales[group + 4] = (low_halves & 15 | scale >> 6 << 4) as i8;
        block.group_mins[group + 4] = low_halves >> 4 | min >> 6 << 4;
    }
    for quarter in 0..4 {
        split_planes::<4, 32>(field(bytes, nibbles_at + 32 * quarter), &mut block.codes[64 * quarter..]);
    }
}

#[inline]
fn split_q4_k(bytes: &[u8], block: &mut Block) {
    split_header_and_nibbles(bytes, 16, block);
}

#[inline]
fn split_q5_k(bytes: &[u8], block: &mut Block) {
    split_header_and_nibbles(bytes, 48, block);
    add_planes::<1, 32>(field(bytes, 16), 4, &mut block.codes);
}

#[inline]
fn split_q6_k(bytes: &[u8], block: &mut Block) {
    for (half, codes) in block.codes.as_chunks_mut::<128>().0.iter_mut().enumerate() {
        split_planes::<4, 64>(field(bytes, 64 * half), codes);
        add_planes::<2, 32>(field(bytes, 128 + 32 * half), 4, codes);
    }
    block.group_scales = field::<16>(bytes, 192).map(u8::cast_signed);
    block.scale = half_at(bytes, 208);
}
