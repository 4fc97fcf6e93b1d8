//! AVX-512 with VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use half::{bf16, f16};

use super::table::PAGE;
use super::{Halves, Simd, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }

    pub fn has_bf16() -> bool {
        is_x86_feature_detected!("avx512bf16")
    }

    pub fn is_amd() -> bool {
        __cpuid(0).ebx.to_le_bytes() == *b"Auth"
    }
}

type F = __m512;
type I = __m512i;

impl Simd for Avx512 {
    type Float = F;
    type Int = I;

    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const FULL_BYTES: bool = true;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves that the instructions exist.
        unsafe { enabled(body) }
    }

    primitives! {
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T2>(address.cast());
        fn splat(value: f32) -> F = _mm512_set1_ps(value);
        fn load(from: &[f32]) -> F = _mm512_loadu_ps(from[..16].as_ptr());
        fn load_f16(from: &[f16]) -> F = _mm512_cvtph_ps(_mm256_loadu_si256(from[..16].as_ptr().cast()));
        fn load_bf16(from: &[bf16]) -> F = {
            let widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from[..16].as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(widened))
        };
        fn store(value: F, to: &mut [f32]) = _mm512_storeu_ps(to[..16].as_mut_ptr(), value);
        fn store_f16(value: F, to: &mut [f16]) = {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value);
            _mm256_storeu_si256(to[..16].as_mut_ptr().cast(), halves)
        };
        fn add(a: F, b: F) -> F = _mm512_add_ps(a, b);
        fn sub(a: F, b: F) -> F = _mm512_sub_ps(a, b);
        fn mul(a: F, b: F) -> F = _mm512_mul_ps(a, b);
        fn div(a: F, b: F) -> F = _mm512_div_ps(a, b);
        fn mul_add(a: F, b: F, c: F) -> F = _mm512_fmadd_ps(a, b, c);
        fn max(a: F, b: F) -> F = _mm512_max_ps(a, b);
        fn min(a: F, b: F) -> F = _mm512_min_ps(a, b);
        fn sum(a: F) -> f32 = _mm512_reduce_add_ps(a);
        fn largest(a: F) -> f32 = _mm512_reduce_max_ps(a);
        fn round(a: F) -> I = _mm512_cvtps_epi32(a);
        fn to_float(a: I) -> F = _mm512_cvtepi32_ps(a);
        fn bits(a: F) -> I = _mm512_castps_si512(a);
        fn with_bits(a: I) -> F = _mm512_castsi512_ps(a);

        fn splat_int(value: i32) -> I = _mm512_set1_epi32(value);
        fn load_int(from: &[i32]) -> I = _mm512_loadu_si512(from[..16].as_ptr().cast());
        fn load_i8(from: &[i8]) -> I = _mm512_cvtepi8_epi32(_mm_loadu_si128(from[..16].as_ptr().cast()));
        fn store_int(value: I, to: &mut [i32]) = _mm512_storeu_si512(to[..16].as_mut_ptr().cast(), value);
        fn store_i8(value: I, to: &mut [i8]) =
            _mm_storeu_si128(to[..16].as_mut_ptr().cast(), _mm512_cvtsepi32_epi8(value));
        fn add_int(a: I, b: I) -> I = _mm512_add_epi32(a, b);
        fn sub_int(a: I, b: I) -> I = _mm512_sub_epi32(a, b);
        fn mul_int(a: I, b: I) -> I = _mm512_mullo_epi32(a, b);
        fn max_int(a: I, b: I) -> I = _mm512_max_epi32(a, b);
        fn and(a: I, b: I) -> I = _mm512_and_si512(a, b);
        fn or(a: I, b: I) -> I = _mm512_or_si512(a, b);
        fn shl(a: I, count: u32) -> I = _mm512_sllv_epi32(a, _mm512_set1_epi32(count as i32));
        fn shr(a: I, count: u32) -> I = _mm512_srlv_epi32(a, _mm512_set1_epi32(count as i32));
        fn shr_signed(a: I, count: u32) -> I = _mm512_srav_epi32(a, _mm512_set1_epi32(count as i32));
        fn add_bytes(a: I, b: I) -> I = _mm512_add_epi8(a, b);
        fn dot_bytes(sum: I, unsigned: I, signed: I) -> I = _mm512_dpbusd_epi32(sum, unsigned, signed);
        fn dot_halves(sum: I, a: I, b: I) -> I = _mm512_dpwssd_epi32(sum, a, b);
        fn look_up_bytes(table: &[u8; 16], indexes: I) -> I =
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), indexes);
    }

    #[inline(always)]
    fn look_up_halves(self, table: &Table, indexes: &mut Halves<Self>) {
        if is_x86_feature_detected!("avx512vbmi") {
            // SAFETY: the instructions were just detected.
            unsafe { permute_bytes(&table.pages[..table.entries.len() / PAGE], indexes) }
        } else {
            table.look_up_one_by_one(self, indexes);
        }
    }

    #[inline(always)]
    unsafe fn dot_bf16(self, sum: F, a: F, b: F) -> F {
        // SAFETY: the caller's promise.
        unsafe { dot_bf16(sum, a, b) }
    }
}

/// Looks up the entries' low and high bytes apart, which halves the part of the table that each
/// result must scan. A permutation leaves the indexes of other pages in place, so none is blended.
#[target_feature(enable = "avx512bw,avx512vbmi")]
fn permute_bytes(pages: &[[[u8; PAGE]; 2]], indexes: &mut Halves<Avx512>) {
    const HIGH_BYTES: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    let interleave = |even: I, odd: I| _mm512_mask_blend_epi8(HIGH_BYTES, even, odd);
    let page_of = indexes.map(|[a, b]| interleave(_mm512_srli_epi16::<7>(a), _mm512_slli_epi16::<1>(b)));
    let mut found = indexes.map(|[a, b]| [interleave(a, _mm512_slli_epi16::<8>(b)); 2]);
    for (number, page) in pages.iter().enumerate() {
        // SAFETY: the sizes are equal, and any bits are a vector.
        let planes = unsafe { std::mem::transmute::<[[u8; PAGE]; 2], [[I; 2]; 2]>(*page) };
        for (found, page_of) in found.iter_mut().zip(page_of) {
            let here = _mm512_cmpeq_epi8_mask(page_of, _mm512_set1_epi8(number as i8));
            for (found, [first, second]) in found.iter_mut().zip(planes) {
                *found = _mm512_mask2_permutex2var_epi8(first, *found, here, second);
            }
        }
    }
    *indexes = found.map(|[low, high]| {
        [interleave(low, _mm512_slli_epi16::<8>(high)), interleave(_mm512_srli_epi16::<8>(low), high)]
    });
}

/// The intrinsic would not inline into [`Simd::enter`], which does not require the instruction.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn dot_bf16(mut sum: F, a: F, b: F) -> F {
    // SAFETY: the caller has detected the instruction, which touches only these registers.
    unsafe {
        asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack));
    }
    sum
}
