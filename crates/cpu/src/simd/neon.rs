//! NEON with the dot-product extension, and with or without the matrix one.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use half::{bf16, f16};

use super::{Group, Levels, Simd, byte_sum, each_byte};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon<const I8MM: bool>(());

type F = float32x4_t;
type I = int32x4_t;

/// Adds to each lane the products of its signed bytes in `a` with those of lane `LANE` of `b`.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot_lane<const LANE: usize>(mut sum: I, a: I, b: I) -> I {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]", inout(vreg) sum, in(vreg) a, in(vreg) b, const LANE,
            options(pure, nomem, nostack));
    }
    sum
}

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: I, a: I, b: I) -> I {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack));
    }
    sum
}

/// Adds to lane `2i + j` the products of the signed bytes of half `i` of `a` and half `j` of `b`.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sum: I, a: I, b: I) -> I {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("smmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack));
    }
    sum
}

impl<const I8MM: bool> Neon<I8MM> {
    pub fn detect() -> Option<Self> {
        let found =
            is_aarch64_feature_detected!("dotprod") && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        found.then_some(Self(()))
    }

    /// The instructions take signed bytes, so full-range weights are centred first.
    #[inline(always)]
    fn signed(self, levels: Levels, weights: &[I]) -> [I; 4] {
        let mut signed = [self.splat_int(each_byte(levels.center & 128)); 4];
        for word in 0..4 {
            signed[word] = self.add_bytes(weights[word], signed[word]);
        }
        signed
    }

    primitives! {
        fn dot_four_words(sum: I, weights: [I; 4], activations: I) -> I = {
            let sum = sdot_lane::<1>(sdot_lane::<0>(sum, weights[0], activations), weights[1], activations);
            sdot_lane::<3>(sdot_lane::<2>(sum, weights[2], activations), weights[3], activations)
        };
        // The low halves of two vectors, and their high halves.
        fn zip_halves(a: I, b: I) -> [I; 2] =
            [vcombine_s32(vget_low_s32(a), vget_low_s32(b)), vcombine_s32(vget_high_s32(a), vget_high_s32(b))];
        // Each half of `activations` is two words of one row. Each of `sums` is for two lanes of `weights`.
        fn multiply_two_words(sums: [I; 2], weights: [I; 2], activations: I) -> [I; 2] = {
            assert!(I8MM);
            let [a, b] = weights;
            [smmla(sums[0], activations, vzip1q_s32(a, b)), smmla(sums[1], activations, vzip2q_s32(a, b))]
        };
    }
}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type Float = F;
    type Int = I;

    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const FULL_BYTES: bool = false;
    const MULTIPLIES_TWO_ROWS: bool = I8MM;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves that the instructions exist.
        unsafe { if const { I8MM } { with_i8mm(body) } else { enabled(body) } }
    }

    primitives! {
        fn prefetch(address: *const u8) =
            asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
        fn splat(value: f32) -> F = vdupq_n_f32(value);
        fn load(from: &[f32]) -> F = vld1q_f32(from[..4].as_ptr());
        fn load_f16(from: &[f16]) -> F = {
            let halves = vld1_u16(from[..4].as_ptr().cast());
            let result: F;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) result, in(vreg) halves, options(pure, nomem, nostack));
            result
        };
        fn load_bf16(from: &[bf16]) -> F =
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from[..4].as_ptr().cast())));
        fn store(value: F, to: &mut [f32]) = vst1q_f32(to[..4].as_mut_ptr(), value);
        fn store_f16(value: F, to: &mut [f16]) = {
            let halves: uint16x4_t;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) value, options(pure, nomem, nostack));
            vst1_u16(to[..4].as_mut_ptr().cast(), halves)
        };
        fn add(a: F, b: F) -> F = vaddq_f32(a, b);
        fn sub(a: F, b: F) -> F = vsubq_f32(a, b);
        fn mul(a: F, b: F) -> F = vmulq_f32(a, b);
        fn div(a: F, b: F) -> F = vdivq_f32(a, b);
        fn mul_add(a: F, b: F, c: F) -> F = vfmaq_f32(c, a, b);
        fn max(a: F, b: F) -> F = vmaxq_f32(a, b);
        fn min(a: F, b: F) -> F = vminq_f32(a, b);
        fn sum(a: F) -> f32 = vaddvq_f32(a);
        fn largest(a: F) -> f32 = vmaxvq_f32(a);
        fn round(a: F) -> I = vcvtnq_s32_f32(a);
        fn to_float(a: I) -> F = vcvtq_f32_s32(a);
        fn bits(a: F) -> I = vreinterpretq_s32_f32(a);
        fn with_bits(a: I) -> F = vreinterpretq_f32_s32(a);

        fn splat_int(value: i32) -> I = vdupq_n_s32(value);
        fn load_int(from: &[i32]) -> I = vld1q_s32(from[..4].as_ptr());
        fn load_i8(from: &[i8]) -> I = {
            let word = vdup_n_s32(from[..4].as_ptr().cast::<i32>().read_unaligned());
            vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(word))))
        };
        fn store_int(value: I, to: &mut [i32]) = vst1q_s32(to[..4].as_mut_ptr(), value);
        fn store_i8(value: I, to: &mut [i8]) = {
            let halves = vqmovn_s32(value);
            let word = vget_lane_s32::<0>(vreinterpret_s32_s8(vqmovn_s16(vcombine_s16(halves, halves))));
            to[..4].as_mut_ptr().cast::<i32>().write_unaligned(word)
        };
        fn add_int(a: I, b: I) -> I = vaddq_s32(a, b);
        fn sub_int(a: I, b: I) -> I = vsubq_s32(a, b);
        fn mul_int(a: I, b: I) -> I = vmulq_s32(a, b);
        fn max_int(a: I, b: I) -> I = vmaxq_s32(a, b);
        fn and(a: I, b: I) -> I = vandq_s32(a, b);
        fn or(a: I, b: I) -> I = vorrq_s32(a, b);
        fn shl(a: I, count: u32) -> I = vshlq_s32(a, vdupq_n_s32(count as i32));
        fn shr(a: I, count: u32) -> I =
            vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a), vdupq_n_s32(-(count as i32))));
        fn shr_signed(a: I, count: u32) -> I = vshlq_s32(a, vdupq_n_s32(-(count as i32)));
        fn add_bytes(a: I, b: I) -> I =
            vreinterpretq_s32_s8(vaddq_s8(vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b)));
        fn dot_bytes(sum: I, unsigned: I, signed: I) -> I = sdot(sum, unsigned, signed);
        fn look_up_bytes(table: &[u8; 16], indexes: I) -> I =
            vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(indexes)));
        fn dot_halves(sum: I, a: I, b: I) -> I = {
            let (a, b) = (vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b));
            vaddq_s32(sum, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        };
    }

    #[inline(always)]
    fn start(self, levels: Levels, activations: &[i8]) -> i32 {
        -i32::from(levels.center % 128) * byte_sum(activations)
    }

    #[inline(always)]
    fn dot(self, levels: Levels, weights: &[I], group: Group) -> I {
        let mut sum = self.splat_int(group.start);
        for four in 0..weights.len() / 4 {
            let signed = self.signed(levels, &weights[4 * four..]);
            sum = self.dot_four_words(sum, signed, self.load_int(&group.words[4 * four..]));
        }
        sum
    }

    #[inline(always)]
    fn two_dots(self, levels: Levels, weights: &[I], [first, second]: [Group; 2]) -> [I; 2] {
        let mut sums = self.zip_halves(self.splat_int(first.start), self.splat_int(second.start));
        for four in 0..weights.len() / 4 {
            let [a, b, c, d] = self.signed(levels, &weights[4 * four..]);
            let [low, high] = self.zip_halves(
                self.load_int(&first.words[4 * four..]),
                self.load_int(&second.words[4 * four..]),
            );
            sums = self.multiply_two_words(self.multiply_two_words(sums, [a, b], low), [c, d], high);
        }
        self.zip_halves(sums[0], sums[1])
    }
}
