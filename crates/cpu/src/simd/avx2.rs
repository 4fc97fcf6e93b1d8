//! AVX2, with or without AVX-VNNI's dot products.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{Group, Levels, Simd, byte_sum, dot_by_bytes, each_byte};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2<const VNNI: bool>(());

type F = __m256;
type I = __m256i;

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        found.then_some(Self(()))
    }

    primitives! {
        fn byte_pairs(unsigned: I, signed: I) -> I = _mm256_maddubs_epi16(unsigned, signed);
        fn signed_byte_pairs(a: I, b: I) -> I =
            _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a));
        fn add_halves(a: I, b: I) -> I = _mm256_add_epi16(a, b);
        fn half_pairs(a: I, b: I) -> I = _mm256_madd_epi16(a, b);
    }

    /// Sums in 16 bits for as many words as the centred products allow, then widens the sums by
    /// multiplying with `factor`. Sums wrap on the way, and `start` brings them back.
    #[inline(always)]
    fn widened_dot(self, levels: Levels, weights: &[I], group: Group, factor: I) -> I {
        let reach = usize::from(levels.center.max(levels.max - levels.center));
        let words_at_once = (128 / reach).min(weights.len());
        let mut sum = self.splat_int(0);
        let mut halves = self.splat_int(if levels.max > 127 { 0 } else { group.start });
        for word in 0..weights.len() {
            let activations = self.splat_int(group.words[word]);
            let products = if levels.max > 127 {
                let signed = self.add_bytes(weights[word], self.splat_int(each_byte(128)));
                self.signed_byte_pairs(signed, activations)
            } else {
                self.byte_pairs(weights[word], activations)
            };
            halves = self.add_halves(halves, products);
            if (word + 1) % words_at_once == 0 || word + 1 == weights.len() {
                assert!(levels.center.is_multiple_of(128) || words_at_once == weights.len());
                sum = self.add_int(sum, self.half_pairs(halves, factor));
                halves = self.splat_int(0);
            }
        }
        sum
    }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Float = F;
    type Int = I;

    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const FULL_BYTES: bool = VNNI;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves that the instructions exist.
        unsafe { if const { VNNI } { with_vnni(body) } else { plain(body) } }
    }

    primitives! {
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T2>(address.cast());
        fn splat(value: f32) -> F = _mm256_set1_ps(value);
        fn load(from: &[f32]) -> F = _mm256_loadu_ps(from[..8].as_ptr());
        fn load_f16(from: &[f16]) -> F = _mm256_cvtph_ps(_mm_loadu_si128(from[..8].as_ptr().cast()));
        fn load_bf16(from: &[bf16]) -> F = {
            let widened = _mm256_cvtepu16_epi32(_mm_loadu_si128(from[..8].as_ptr().cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(widened))
        };
        fn store(value: F, to: &mut [f32]) = _mm256_storeu_ps(to[..8].as_mut_ptr(), value);
        fn store_f16(value: F, to: &mut [f16]) =
            _mm_storeu_si128(to[..8].as_mut_ptr().cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value));
        fn add(a: F, b: F) -> F = _mm256_add_ps(a, b);
        fn sub(a: F, b: F) -> F = _mm256_sub_ps(a, b);
        fn mul(a: F, b: F) -> F = _mm256_mul_ps(a, b);
        fn div(a: F, b: F) -> F = _mm256_div_ps(a, b);
        fn mul_add(a: F, b: F, c: F) -> F = _mm256_fmadd_ps(a, b, c);
        fn max(a: F, b: F) -> F = _mm256_max_ps(a, b);
        fn min(a: F, b: F) -> F = _mm256_min_ps(a, b);
        fn sum(a: F) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn largest(a: F) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
        fn round(a: F) -> I = _mm256_cvtps_epi32(a);
        fn to_float(a: I) -> F = _mm256_cvtepi32_ps(a);
        fn bits(a: F) -> I = _mm256_castps_si256(a);
        fn with_bits(a: I) -> F = _mm256_castsi256_ps(a);

        fn splat_int(value: i32) -> I = _mm256_set1_epi32(value);
        fn load_int(from: &[i32]) -> I = _mm256_loadu_si256(from[..8].as_ptr().cast());
        fn load_i8(from: &[i8]) -> I = _mm256_cvtepi8_epi32(_mm_loadl_epi64(from[..8].as_ptr().cast()));
        fn store_int(value: I, to: &mut [i32]) = _mm256_storeu_si256(to[..8].as_mut_ptr().cast(), value);
        fn store_i8(value: I, to: &mut [i8]) = {
            let halves = _mm_packs_epi32(_mm256_castsi256_si128(value), _mm256_extracti128_si256::<1>(value));
            _mm_storel_epi64(to[..8].as_mut_ptr().cast(), _mm_packs_epi16(halves, halves))
        };
        fn add_int(a: I, b: I) -> I = _mm256_add_epi32(a, b);
        fn sub_int(a: I, b: I) -> I = _mm256_sub_epi32(a, b);
        fn mul_int(a: I, b: I) -> I = _mm256_mullo_epi32(a, b);
        fn max_int(a: I, b: I) -> I = _mm256_max_epi32(a, b);
        fn and(a: I, b: I) -> I = _mm256_and_si256(a, b);
        fn or(a: I, b: I) -> I = _mm256_or_si256(a, b);
        fn shl(a: I, count: u32) -> I = _mm256_sllv_epi32(a, _mm256_set1_epi32(count as i32));
        fn shr(a: I, count: u32) -> I = _mm256_srlv_epi32(a, _mm256_set1_epi32(count as i32));
        fn shr_signed(a: I, count: u32) -> I = _mm256_srav_epi32(a, _mm256_set1_epi32(count as i32));
        fn add_bytes(a: I, b: I) -> I = _mm256_add_epi8(a, b);
        fn dot_bytes(sum: I, unsigned: I, signed: I) -> I = if VNNI {
            _mm256_dpbusd_avx_epi32(sum, unsigned, signed)
        } else {
            _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(unsigned, signed), _mm256_set1_epi16(1)))
        };
        fn dot_halves(sum: I, a: I, b: I) -> I = _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
        fn look_up_bytes(table: &[u8; 16], indexes: I) -> I =
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), indexes);
    }

    #[inline(always)]
    fn start(self, levels: Levels, activations: &[i8]) -> i32 {
        let (center, total) = (i32::from(levels.center), byte_sum(activations));
        if VNNI {
            return -center * total;
        }
        // Each 16-bit half sums two of a word's four products.
        let mut low = 0;
        for word in activations.as_chunks::<4>().0 {
            low += i32::from(word[0]) + i32::from(word[1]);
        }
        (-center * low) & 0xffff | (-center * (total - low)) << 16
    }

    #[inline(always)]
    fn dot(self, levels: Levels, weights: &[I], group: Group) -> I {
        if VNNI {
            return dot_by_bytes(self, weights, group);
        }
        self.widened_dot(levels, weights, group, self.splat_int(0x0001_0001))
    }

    #[inline(always)]
    fn scaled_dot(self, levels: Levels, weights: &[I], group: Group, scale: I) -> I {
        if VNNI {
            return self.mul_int(dot_by_bytes(self, weights, group), scale);
        }
        let in_both_halves = self.or(self.shl(scale, 16), self.and(scale, self.splat_int(0xffff)));
        self.widened_dot(levels, weights, group, in_both_halves)
    }
}
