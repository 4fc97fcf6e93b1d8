//! The common form of a quantised block.

use half::f16;

/// One block as small integers and scales. Weight `i` of group `g` is
/// `scale * group_scales[g] * (codes[i] - center) - min_scale * group_mins[g]`.
///
/// A type leaves the fields that it lacks at their defaults.
#[derive(Clone, Debug)]
pub struct Block {
    /// An unsigned code for each weight, in the row's order.
    pub codes: [u8; 256],
    /// The scale of the whole block.
    pub scale: f16,
    /// The scale of the groups' minimums.
    pub min_scale: f16,
    /// Each group's multiple of `scale`.
    pub group_scales: [i8; 16],
    /// Each group's multiple of `min_scale`.
    pub group_mins: [u8; 16],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            codes: [0; 256],
            scale: f16::ZERO,
            min_scale: f16::ZERO,
            group_scales: [1; 16],
            group_mins: [0; 16],
        }
    }
}

/// What the [`Block`]s of one weight type mean, and how to get them.
#[derive(Debug)]
pub struct Coding {
    /// Weights that share an entry of `group_scales`.
    pub group: usize,
    /// The code that stands for zero.
    pub center: u8,
    /// Splits one stored block.
    pub split: fn(&[u8], &mut Block),
}

impl Coding {
    /// The weights that a block stands for, with ggml's order of roundings.
    pub fn decode(&self, block: &Block, weights: &mut [f32]) {
        let (scale, min_scale) = (block.scale.to_f32(), block.min_scale.to_f32());
        let groups = weights.chunks_exact_mut(self.group).zip(block.codes.chunks_exact(self.group));
        for (group, (weights, codes)) in groups.enumerate() {
            let step = scale * f32::from(block.group_scales[group]);
            let min = min_scale * f32::from(block.group_mins[group]);
            for (weight, &code) in weights.iter_mut().zip(codes) {
                *weight = step * (f32::from(code) - f32::from(self.center)) - min;
            }
        }
    }
}

/// The `N` bytes at an offset, with a length that lets loops over them unroll.
#[inline(always)]
pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> &[u8; N] {
    bytes[offset..].first_chunk().expect("a whole block")
}

#[inline(always)]
pub(super) fn half_at(bytes: &[u8], offset: usize) -> f16 {
    f16::from_le_bytes(*field(bytes, offset))
}

/// The low halves of `packed` give the first half of `codes`, and the high halves the second.
#[inline(always)]
pub(super) fn split_nibbles<const N: usize>(packed: &[u8; N], codes: &mut [u8]) {
    let (low, high) = codes[..2 * N].split_at_mut(N);
    low.copy_from_slice(&packed.map(|byte| byte & 15));
    high.copy_from_slice(&packed.map(|byte| byte >> 4));
}
