//! The unquantised types.

use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{Definition, Encoder, Storage, WeightType};

pub(super) const F32: Definition = float(
    0,
    4,
    |bytes, weights| bytemuck::cast_slice_mut(weights).copy_from_slice(bytes),
    |weights, bytes| bytes.copy_from_slice(bytemuck::cast_slice(weights)),
);
pub(super) const F16: Definition = float(1, 2, widen::<f16>, narrow::<f16>);
pub(super) const BF16: Definition = float(30, 2, widen::<bf16>, narrow::<bf16>);
pub(super) const F8_E4M3: Definition = Definition {
    gguf_id: 43,
    block_weights: 1,
    block_bytes: 1,
    storage: Storage::Float { decode: widen_e4m3 },
    encoder: None,
};

const fn float(gguf_id: u32, bytes: usize, decode: fn(&[u8], &mut [f32]), encode: Encoder) -> Definition {
    let storage = Storage::Float { decode };
    Definition { gguf_id, block_weights: 1, block_bytes: bytes, storage, encoder: Some(encode) }
}

/// The number that the low seven bits of an E4M3 byte spell, were none of them NaN.
#[inline]
pub(super) fn e4m3_magnitude(byte: u8) -> f32 {
    match u32::from(byte & 0x7f) {
        subnormal @ 0..8 => subnormal as f32 / 512.0,
        // The exponent's bias goes from 7 to 127.
        bits => f32::from_bits((bits << 20) + (120 << 23)),
    }
}

/// OCP's E4M3 has a NaN of each sign, and no infinities.
fn widen_e4m3(bytes: &[u8], weights: &mut [f32]) {
    for (weight, &byte) in weights.iter_mut().zip(bytes) {
        let magnitude = if byte & 0x7f == 0x7f { f32::NAN } else { e4m3_magnitude(byte) };
        *weight = f32::from_bits(magnitude.to_bits() | u32::from(byte & 0x80) << 24);
    }
}

/// A number is not finite if all of certain bits are set.
pub(super) fn is_finite(kind: WeightType, bytes: &[u8]) -> bool {
    let any_half = |bits: u16| {
        bytes
            .as_chunks()
            .0
            .iter()
            .fold(false, |found, &half| found | (u16::from_le_bytes(half) & bits == bits))
    };
    match kind {
        WeightType::F16 => !any_half(f16::INFINITY.to_bits()),
        WeightType::BF16 => !any_half(bf16::INFINITY.to_bits()),
        WeightType::F8_E4M3 => bytes.iter().all(|byte| byte & 0x7f != 0x7f),
        _ => bytes.as_chunks().0.iter().all(|&single| f32::from_le_bytes(single).is_finite()),
    }
}

/// Stored bytes may be unaligned, so they pass through a buffer of this many numbers.
const STAGED: usize = 256;

fn widen<T: bytemuck::Pod>(bytes: &[u8], weights: &mut [f32])
where
    [T]: HalfFloatSliceExt,
{
    let mut staged = [T::zeroed(); STAGED];
    for (bytes, weights) in bytes.chunks(2 * STAGED).zip(weights.chunks_mut(STAGED)) {
        let staged = &mut staged[..weights.len()];
        bytemuck::cast_slice_mut(staged).copy_from_slice(bytes);
        staged.convert_to_f32_slice(weights);
    }
}

fn narrow<T: bytemuck::Pod>(weights: &[f32], bytes: &mut [u8])
where
    [T]: HalfFloatSliceExt,
{
    let mut staged = [T::zeroed(); STAGED];
    for (bytes, weights) in bytes.chunks_mut(2 * STAGED).zip(weights.chunks(STAGED)) {
        let staged = &mut staged[..weights.len()];
        staged.convert_from_f32_slice(weights);
        bytes.copy_from_slice(bytemuck::cast_slice(staged));
    }
}
