//! Types with one f16 scale for each 32 weights.

use half::f16;

use super::bits::{field, half_at, split_planes, spread};
use super::{Block, Coding, Definition};

pub(super) const Q8_0: Definition = legacy(8, 34, 128, split_q8_0).with_encoder(encode_q8_0);
pub(super) const Q4_0: Definition = legacy(2, 18, 8, split_q4_0).with_encoder(encode_q4_0);
pub(super) const Q4_1: Definition = legacy(3, 20, 0, split_q4_1);
pub(super) const Q5_0: Definition = legacy(6, 22, 16, split_q5_0);
pub(super) const Q5_1: Definition = legacy(7, 24, 0, split_q5_1);

const fn legacy(gguf_id: u32, block_bytes: usize, center: u8, split: fn(&[u8], &mut Block)) -> Definition {
    Definition::coded(gguf_id, 32, block_bytes, Coding::linear(32, center, split))
}

#[inline]
fn split_q8_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    block.codes[..32].copy_from_slice(&field::<32>(bytes, 2).map(|signed| signed ^ 128));
}

pub(super) fn split_q4_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    split_planes::<4, 16>(field(bytes, 2), &mut block.codes);
}

#[inline]
fn split_q4_1(bytes: &[u8], block: &mut Block) {
    split_scale_and_offset(bytes, block);
    split_planes::<4, 16>(field(bytes, 4), &mut block.codes);
}

#[inline]
fn split_q5_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    split_five_bits(field(bytes, 2), block);
}

#[inline]
fn split_q5_1(bytes: &[u8], block: &mut Block) {
    split_scale_and_offset(bytes, block);
    split_five_bits(field(bytes, 4), block);
}

/// These types add their offset, where the common form subtracts.
#[inline(always)]
fn split_scale_and_offset(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    block.min_scale = -half_at(bytes, 2);
    block.group_mins[0] = 1;
}

/// Four bytes of fifth bits, then the nibbles.
#[inline(always)]
fn split_five_bits(bytes: &[u8; 20], block: &mut Block) {
    split_planes::<4, 16>(field(bytes, 4), &mut block.codes);
    for (codes, &fifths) in block.codes[..32].as_chunks_mut::<8>().0.iter_mut().zip(bytes) {
        *codes = (u64::from_le_bytes(*codes) | spread::<1>(fifths.into()) << 4).to_le_bytes();
    }
}

/// Stores each block's scale, and hands `encode` its weights in units of that scale.
fn encode_blocks<const BYTES: usize>(
    weights: &[f32],
    bytes: &mut [u8],
    scale_for_peak: impl Fn(f32) -> f32,
    encode: impl Fn([f32; 32], &mut [u8]),
) {
    for (weights, bytes) in weights.as_chunks::<32>().0.iter().zip(bytes.as_chunks_mut::<BYTES>().0) {
        let peak = weights.iter().fold(0.0f32, |peak, &w| if w.abs() > peak.abs() { w } else { peak });
        let scale = scale_for_peak(peak);
        let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
        bytes[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        encode(weights.map(|weight| weight * inverse), &mut bytes[2..]);
    }
}

fn encode_q8_0(weights: &[f32], bytes: &mut [u8]) {
    // Rounds half away from zero, without the library call that `round` is before SSE4.1.
    let code = |unit: f32| (unit + 0.5f32.next_down().copysign(unit)) as i8 as u8;
    let encode = |units: [f32; 32], codes: &mut [u8]| codes.copy_from_slice(&units.map(code));
    encode_blocks::<34>(weights, bytes, |peak| peak.abs() / 127.0, encode);
}

fn encode_q4_0(weights: &[f32], bytes: &mut [u8]) {
    let encode = |units: [f32; 32], packed: &mut [u8]| {
        let codes = units.map(|unit| ((unit + 8.5) as u8).min(15));
        for (index, byte) in packed.iter_mut().enumerate() {
            *byte = codes[index] | codes[index + 16] << 4;
        }
    };
    // The peak takes code 0, the one that has no opposite.
    encode_blocks::<18>(weights, bytes, |peak| peak / -8.0, encode);
}
