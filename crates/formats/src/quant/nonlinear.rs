//! 4-bit types whose levels lie closer together near zero.

use super::bits::{bits_at, field, half_at, split_planes};
use super::legacy::split_q4_0;
use super::{Block, Coding, Definition, Scaling, encode};

pub(super) const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the numbers of E2M1.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

pub(super) const IQ4_NL: Definition =
    Definition::coded(20, 32, 18, Coding::table(32, &IQ4_LEVELS, split_q4_0)).with_encoder(encode::iq4_nl);
pub(super) const IQ4_XS: Definition =
    Definition::coded(23, 256, 136, Coding::table(32, &IQ4_LEVELS, split_iq4_xs))
        .with_encoder(encode::iq4_xs);
pub(super) const MXFP4: Definition = Definition::coded(39, 32, 17, fp4(32, Scaling::Exponent, split_mxfp4));
pub(super) const NVFP4: Definition = Definition::coded(40, 64, 36, fp4(16, Scaling::Fp8, split_nvfp4));

const fn fp4(group: usize, scaling: Scaling, split: fn(&[u8], &mut Block)) -> Coding {
    Coding { scaling, ..Coding::table(group, &FP4_LEVELS, split) }
}

#[inline]
fn split_iq4_xs(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    let (high, low) = (field::<2>(bytes, 2), field::<4>(bytes, 4));
    for group in 0..8 {
        block.group_scales[group] = (bits_at::<4>(low, group) | bits_at::<2>(high, group) << 4) as i8 - 32;
        split_planes::<4, 16>(field(bytes, 8 + 16 * group), &mut block.codes[32 * group..]);
    }
}

#[inline]
fn split_mxfp4(bytes: &[u8], block: &mut Block) {
    block.group_scales[0] = bytes[0].cast_signed();
    split_planes::<4, 16>(field(bytes, 1), &mut block.codes);
}

#[inline]
fn split_nvfp4(bytes: &[u8], block: &mut Block) {
    for (group, scale) in field::<4>(bytes, 0).iter().enumerate() {
        block.group_scales[group] = scale.cast_signed();
        split_planes::<4, 8>(field(bytes, 4 + 8 * group), &mut block.codes[16 * group..]);
    }
}
