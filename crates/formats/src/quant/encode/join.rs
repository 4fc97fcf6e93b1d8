//! Stores a [`Block`]: each function undoes its type's `split`.

use super::super::Block;
use super::super::bits::{join_planes, put_half};

fn header_and_nibbles(block: &Block, nibbles_at: usize, bytes: &mut [u8]) {
    put_half(block.scale, bytes, 0);
    put_half(block.min_scale, bytes, 2);
    let (scales, mins) = (block.group_scales.map(i8::cast_unsigned), block.group_mins);
    for group in 0..4 {
        bytes[4 + group] = scales[group] | scales[group + 4] >> 4 << 6;
        bytes[8 + group] = mins[group] | mins[group + 4] >> 4 << 6;
        bytes[12 + group] = scales[group + 4] & 15 | mins[group + 4] << 4;
    }
    for quarter in 0..4 {
        join_planes::<4, 32>(&block.codes[64 * quarter..], 0, &mut bytes[nibbles_at + 32 * quarter..]);
    }
}

pub(super) fn q4_k(block: &Block, bytes: &mut [u8]) {
    header_and_nibbles(block, 16, bytes);
}

pub(super) fn q5_k(block: &Block, bytes: &mut [u8]) {
    header_and_nibbles(block, 48, bytes);
    join_planes::<1, 32>(&block.codes, 4, &mut bytes[16..]);
}

pub(super) fn q6_k(block: &Block, bytes: &mut [u8]) {
    for (half, codes) in block.codes.as_chunks::<128>().0.iter().enumerate() {
        join_planes::<4, 64>(codes, 0, &mut bytes[64 * half..]);
        join_planes::<2, 32>(codes, 4, &mut bytes[128 + 32 * half..]);
    }
    bytes[192..208].copy_from_slice(&block.group_scales.map(i8::cast_unsigned));
    put_half(block.scale, bytes, 208);
}

pub(super) fn iq4_nl(block: &Block, bytes: &mut [u8]) {
    put_half(block.scale, bytes, 0);
    join_planes::<4, 16>(&block.codes, 0, &mut bytes[2..]);
}

pub(super) fn iq4_xs(block: &Block, bytes: &mut [u8]) {
    put_half(block.scale, bytes, 0);
    bytes[2..8].fill(0);
    for group in 0..8 {
        let scale = (block.group_scales[group] + 32).cast_unsigned();
        bytes[2 + group / 4] |= scale >> 4 << (group % 4 * 2);
        bytes[4 + group / 2] |= (scale & 15) << (group % 2 * 4);
        join_planes::<4, 16>(&block.codes[32 * group..], 0, &mut bytes[8 + 16 * group..]);
    }
}
