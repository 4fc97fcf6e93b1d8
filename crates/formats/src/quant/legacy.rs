//! Types with one f16 scale for each 32 weights.

use super::bits::{field, half_at, split_planes, spread_bits};
use super::{Block, Coding, Definition, encode};

pub(super) const Q8_0: Definition = legacy(8, 34, 128, split_q8_0).with_encoder(encode::q8_0);
pub(super) const Q4_0: Definition = legacy(2, 18, 8, split_q4_0).with_encoder(encode::q4_0);
pub(super) const Q4_1: Definition = legacy(3, 20, 0, split_q4_1).with_encoder(encode::q4_1);
pub(super) const Q5_0: Definition = legacy(6, 22, 16, split_q5_0).with_encoder(encode::q5_0);
pub(super) const Q5_1: Definition = legacy(7, 24, 0, split_q5_1).with_encoder(encode::q5_1);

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
        *codes = (u64::from_le_bytes(*codes) | spread_bits(fifths) << 4).to_le_bytes();
    }
}
