//! Types whose scale follows from a block's extremes. These give the same bytes as ggml.

use super::super::bits::{join_planes, put_half};
use super::{largest_magnitude, lesser, low_byte, reciprocal_or_zero, spoiled_by};
use half::f16;

#[inline(always)]
pub(super) fn eight_bits(weights: &[f32], bytes: &mut [u8]) {
    for (weights, bytes) in weights.as_chunks::<32>().0.iter().zip(bytes.as_chunks_mut::<34>().0) {
        let scale = largest_magnitude(weights) / 127.0;
        let inverse = reciprocal_or_zero(scale);
        let mut codes = [0; 32];
        for (code, weight) in codes.iter_mut().zip(weights) {
            *code = low_byte((weight * inverse).round());
        }
        put_half(f16::from_f32(scale), bytes, 0);
        bytes[2..].copy_from_slice(&codes);
    }
}

#[inline(always)]
pub(super) fn centered<const BITS: usize>(weights: &[f32], bytes: &mut [u8]) {
    let center = (1 << (BITS - 1)) as f32;
    for (weights, bytes) in weights.as_chunks::<32>().0.iter().zip(bytes.chunks_exact_mut(2 + 4 * BITS)) {
        // The peak takes code 0, the one that has no opposite.
        let scale = first_peak(weights) / -center;
        put_half(f16::from_f32(scale), bytes, 0);
        put_codes::<BITS>(weights, 0.0, scale, center, &mut bytes[2..]);
    }
}

#[inline(always)]
pub(super) fn with_offset<const BITS: usize>(weights: &[f32], bytes: &mut [u8]) {
    for (weights, bytes) in weights.as_chunks::<32>().0.iter().zip(bytes.chunks_exact_mut(4 + 4 * BITS)) {
        let (mut low, mut high) = (f32::MAX, f32::MIN);
        for &weight in weights {
            (low, high) = (low.min(weight), high.max(weight));
        }
        let scale = (high - low) / ((1 << BITS) - 1) as f32;
        put_half(f16::from_f32(spoiled_by(weights, scale)), bytes, 0);
        put_half(f16::from_f32(low), bytes, 2);
        put_codes::<BITS>(weights, low, scale, 0.0, &mut bytes[4..]);
    }
}

/// The first weight of the largest magnitude.
#[inline(always)]
fn first_peak(weights: &[f32; 32]) -> f32 {
    let (largest, mut places) = (largest_magnitude(weights).to_bits(), 0u32);
    for (place, weight) in weights.iter().enumerate() {
        places |= u32::from(weight.abs().to_bits() == largest) << place;
    }
    // The sum drops the sign of a zero.
    weights[places.trailing_zeros() as usize % 32] + 0.0
}

/// Writes any fifth bits, then the nibbles.
#[inline(always)]
fn put_codes<const BITS: usize>(weights: &[f32; 32], offset: f32, scale: f32, center: f32, bytes: &mut [u8]) {
    let (inverse, top) = (reciprocal_or_zero(scale), ((1 << BITS) - 1) as f32);
    let (mut codes, mut fifths) = ([0; 32], 0u32);
    for (code, weight) in codes.iter_mut().zip(weights) {
        *code = low_byte(lesser((weight - offset) * inverse + (center + 0.5), top).floor());
    }
    for (place, code) in codes.iter().enumerate() {
        fifths |= u32::from(code & 16 != 0) << place;
    }
    let (high, low) = bytes.split_at_mut(4 * (BITS - 4));
    high.copy_from_slice(&fifths.to_le_bytes()[..high.len()]);
    join_planes::<4, 16>(&codes, 0, low);
}
