//! The common form of a quantised block.

use half::f16;

use super::float::e4m3_magnitude;

/// One block as small integers and scales. Weight `i` of group `g` is
/// `coding.step(block, g) * coding.level(codes[i]) - min_scale * group_mins[g]`.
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
    /// Each group's scale, in the form that the type's [`Scaling`] names.
    pub group_scales: [i8; 16],
    /// Each group's multiple of `min_scale`.
    pub group_mins: [u8; 16],
    /// The [`Codebook`] entries that the codes came from, in the row's order.
    pub entries: [u16; 64],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            codes: [0; 256],
            scale: f16::ZERO,
            min_scale: f16::ZERO,
            group_scales: [1; 16],
            group_mins: [0; 16],
            entries: [0; 64],
        }
    }
}

/// The integers that codes stand for.
#[derive(Clone, Copy, Debug)]
pub enum Levels {
    /// Evenly spaced.
    Linear {
        /// The code that stands for zero.
        center: u8,
    },
    /// Looked up among at most 16.
    Table(&'static [i8]),
}

/// What a block's `group_scales` hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaling {
    /// A multiple of the block's `scale`.
    Multiple,
    /// An E8M0 byte `e`, for the scale `2^(e - 128)`: halved, because the levels are doubled.
    Exponent,
    /// An unsigned E4M3 byte, also halved. As in ggml, 0x7f is zero and the top bit is ignored.
    Fp8,
}

/// The runs of weights that a type can store, each as one index.
#[derive(Debug)]
pub struct Codebook {
    /// Weights in an entry: 8 or 4.
    pub weights: usize,
    /// Each entry's magnitude codes, weight `i` at bit `i * 16 / weights`.
    pub entries: &'static [u16],
}

impl Codebook {
    /// The bit that a block's codes have above the magnitude: the sign of the weight, or in the
    /// 1-bit types the sign of its offset.
    pub const fn flag(&self) -> u8 {
        if self.weights == 8 { 4 } else { 8 }
    }
}

/// What the [`Block`]s of one weight type mean, and how to get them.
#[derive(Debug)]
pub struct Coding {
    /// Weights that share an entry of `group_scales`.
    pub group: usize,
    /// The integers that the codes stand for.
    pub levels: Levels,
    /// A power of two in every step, which lets levels and group scales be integers.
    pub unit: f32,
    /// What `group_scales` hold.
    pub scaling: Scaling,
    /// Where the codes come from, if they are not stored one by one.
    pub codebook: Option<&'static Codebook>,
    /// Splits one stored block.
    pub split: fn(&[u8], &mut Block),
}

impl Coding {
    pub(super) const fn linear(group: usize, center: u8, split: fn(&[u8], &mut Block)) -> Self {
        let levels = Levels::Linear { center };
        Self { group, levels, unit: 1.0, scaling: Scaling::Multiple, codebook: None, split }
    }

    pub(super) const fn table(group: usize, levels: &'static [i8], split: fn(&[u8], &mut Block)) -> Self {
        Self { levels: Levels::Table(levels), ..Self::linear(group, 0, split) }
    }

    /// The integer that a code stands for.
    #[inline]
    pub const fn level(&self, code: u8) -> i8 {
        match self.levels {
            Levels::Linear { center } => code.wrapping_sub(center).cast_signed(),
            Levels::Table(levels) => levels[code as usize],
        }
    }

    /// What one level is worth in a group of a block. It is exact.
    #[inline]
    pub fn step(&self, block: &Block, group: usize) -> f32 {
        let stored = block.group_scales[group];
        self.unit
            * match (self.scaling, stored.cast_unsigned()) {
                (Scaling::Multiple, _) => block.scale.to_f32() * f32::from(stored),
                (Scaling::Exponent, subnormal @ 0..2) => f32::from_bits(1 << (21 + subnormal)),
                (Scaling::Exponent, exponent) => f32::from_bits(u32::from(exponent - 1) << 23),
                (Scaling::Fp8, 0x7f) => 0.0,
                (Scaling::Fp8, byte) => e4m3_magnitude(byte) / 2.0,
            }
    }

    /// The weights that a block stands for, with ggml's order of roundings.
    pub fn decode(&self, block: &Block, weights: &mut [f32]) {
        let min_scale = block.min_scale.to_f32();
        let groups = weights.chunks_exact_mut(self.group).zip(block.codes.chunks_exact(self.group));
        for (group, (weights, codes)) in groups.enumerate() {
            let (step, min) = (self.step(block, group), min_scale * f32::from(block.group_mins[group]));
            for (weight, &code) in weights.iter_mut().zip(codes) {
                *weight = step * f32::from(self.level(code)) - min;
            }
        }
    }
}
