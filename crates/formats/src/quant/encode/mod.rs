//! The encoders of the quantised types.
//!
//! Each is plain arithmetic on arrays, compiled once for each vector width. None fuses or reorders
//! an operation, so a model gives the same bytes on every machine. A weight that is not finite, or
//! is too large for its type, makes its block's scale so too.

mod grid;
mod join;
mod rounded;
mod searched;

use self::grid::Grid;
use self::searched::Target;
use super::WeightType;

macro_rules! encoders {
    ($($name:ident = $encode:expr $(, $argument:expr)*;)*) => {$(
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq", "x86_64+avx2+f16c"))]
        pub(super) fn $name(weights: &[f32], bytes: &mut [u8]) {
            $encode(weights, bytes $(, $argument)*)
        }
    )*};
}

encoders! {
    q8_0 = rounded::eight_bits;
    q4_0 = rounded::centered::<4>;
    q5_0 = rounded::centered::<5>;
    q4_1 = rounded::with_offset::<4>;
    q5_1 = rounded::with_offset::<5>;
    q4_k = searched::encode::<32>, Target::new(WeightType::Q4_K, Grid::FromMinimum(15.0), 0..=63, join::q4_k);
    q5_k = searched::encode::<32>, Target::new(WeightType::Q5_K, Grid::FromMinimum(31.0), 0..=63, join::q5_k);
    q6_k = searched::encode::<16>, Target::new(WeightType::Q6_K, Grid::SixBits, -128..=127, join::q6_k);
    iq4_nl = searched::encode::<32>, Target::new(WeightType::IQ4_NL, Grid::Uneven, 1..=1, join::iq4_nl);
    iq4_xs = searched::encode::<32>, Target::new(WeightType::IQ4_XS, Grid::Uneven, -32..=31, join::iq4_xs);
}

/// Adding this rounds a small number to a whole one, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// The low byte of a whole number. A cast would saturate, which keeps loops from vectorising.
#[inline(always)]
fn low_byte(whole: f32) -> u8 {
    (whole + ROUNDER).to_bits() as u8
}

/// Unlike `f32::min`, one instruction. It gives `b` if either is NaN.
#[inline(always)]
fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn reciprocal_or_zero(number: f32) -> f32 {
    if number == 0.0 { 0.0 } else { 1.0 / number }
}

/// The largest magnitude, or NaN if there is one.
#[inline(always)]
fn largest_magnitude(weights: &[f32]) -> f32 {
    let mut largest = 0;
    for weight in weights {
        largest = largest.max(weight.abs().to_bits());
    }
    f32::from_bits(largest)
}

/// `scale`, unless one of the weights is not finite.
#[inline(always)]
fn spoiled_by(weights: &[f32], scale: f32) -> f32 {
    if largest_magnitude(weights).is_finite() { scale } else { f32::NAN }
}
