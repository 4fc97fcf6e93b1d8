//! Types with one f16 scale for each 32 weights.

use half::f16;

use super::block::{field, half_at, split_nibbles};
use super::{Block, Coding, Definition, Storage};

pub(super) const Q8_0: Definition = Definition {
    gguf_id: 8,
    block_weights: 32,
    block_bytes: 34,
    storage: Storage::Coded(Coding { group: 32, center: 128, split: split_q8_0 }),
    encoder: Some(encode_q8_0),
};

pub(super) const Q4_0: Definition = Definition {
    gguf_id: 2,
    block_weights: 32,
    block_bytes: 18,
    storage: Storage::Coded(Coding { group: 32, center: 8, split: split_q4_0 }),
    encoder: Some(encode_q4_0),
};

pub(super) const Q5_0: Definition = Definition {
    gguf_id: 6,
    block_weights: 32,
    block_bytes: 22,
    storage: Storage::Coded(Coding { group: 32, center: 16, split: split_q5_0 }),
    encoder: None,
};

fn split_q8_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    block.codes[..32].copy_from_slice(&field::<32>(bytes, 2).map(|signed| signed ^ 128));
}

fn split_q4_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    split_nibbles::<16>(field(bytes, 2), &mut block.codes);
}

fn split_q5_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    split_nibbles::<16>(field(bytes, 6), &mut block.codes);
    let fifth_bits = u32::from_le_bytes(*field(bytes, 2));
    for (index, code) in block.codes[..32].iter_mut().enumerate() {
        *code |= ((fifth_bits >> index) as u8 & 1) << 4;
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
