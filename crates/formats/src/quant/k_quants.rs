//! Types whose blocks of 256 weights have a small integer scale for each group.

use super::block::{field, half_at, split_nibbles};
use super::{Block, Coding, Definition, Storage};

pub(super) const Q4_K: Definition = k_quant(12, 144, Coding { group: 32, center: 0, split: split_q4_k });
pub(super) const Q5_K: Definition = k_quant(13, 176, Coding { group: 32, center: 0, split: split_q5_k });
pub(super) const Q6_K: Definition = k_quant(14, 210, Coding { group: 16, center: 32, split: split_q6_k });

const fn k_quant(gguf_id: u32, block_bytes: usize, coding: Coding) -> Definition {
    Definition { gguf_id, block_weights: 256, block_bytes, storage: Storage::Coded(coding), encoder: None }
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
        split_nibbles::<32>(field(bytes, nibbles_at + 32 * quarter), &mut block.codes[64 * quarter..]);
    }
}

/// Puts `mask` bits of each of 32 bytes above the low nibbles of successive runs of 32 codes.
#[inline(always)]
fn add_high_bits(high: &[u8; 32], mask: u8, codes: &mut [u8]) {
    for (run, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        for (code, byte) in codes.iter_mut().zip(high) {
            *code |= (byte >> (run as u32 * mask.count_ones()) & mask) << 4;
        }
    }
}

fn split_q4_k(bytes: &[u8], block: &mut Block) {
    split_header_and_nibbles(bytes, 16, block);
}

fn split_q5_k(bytes: &[u8], block: &mut Block) {
    split_header_and_nibbles(bytes, 48, block);
    add_high_bits(field(bytes, 16), 1, &mut block.codes);
}

fn split_q6_k(bytes: &[u8], block: &mut Block) {
    for (half, codes) in block.codes.as_chunks_mut::<128>().0.iter_mut().enumerate() {
        split_nibbles::<64>(field(bytes, 64 * half), codes);
        add_high_bits(field(bytes, 128 + 32 * half), 3, codes);
    }
    block.group_scales = field::<16>(bytes, 192).map(u8::cast_signed);
    block.scale = half_at(bytes, 208);
}
