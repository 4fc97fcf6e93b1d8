//! Functions of vectors, and loops over rows of any length.
//!
//! A row's last few numbers go through the same vector code as the rest, by way of a padded copy.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use chaski_program::Activation;

use super::{MAX_LANES, Simd};

/// Loads up to a vector's worth, with zeros after it.
#[inline(always)]
pub fn load_part<I: Simd>(simd: I, from: &[f32]) -> I::Float {
    if from.len() >= I::LANES {
        return simd.load(from);
    }
    let mut padded = [0.0; MAX_LANES];
    padded[..from.len()].copy_from_slice(from);
    simd.load(&padded)
}

/// Stores as many lanes as there is room for.
#[inline(always)]
pub fn store_part<I: Simd>(simd: I, value: I::Float, to: &mut [f32]) {
    if to.len() >= I::LANES {
        return simd.store(value, to);
    }
    let mut padded = [0.0; MAX_LANES];
    simd.store(value, &mut padded);
    to.copy_from_slice(&padded[..to.len()]);
}

/// `e^x`, within 2e-7 of its value plus the rounding of `x`. It is exactly 1 at 0, and exactly 0
/// below -88. Above 88 it stays finite.
#[inline(always)]
pub fn exp<I: Simd>(simd: I, x: I::Float) -> I::Float {
    // Adding this leaves the nearest integer, with an exponent's bias, in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    // A minimax fit of 2^r from -1/2 to 1/2, highest power first.
    #[allow(clippy::approx_constant, reason = "the fit is not exactly ln 2 there")]
    const POWER_OF_TWO: [f32; 6] =
        [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    let x = simd.min(simd.splat(88.0), simd.max(simd.splat(-88.0), x));
    let whole = simd.mul_add(x, simd.splat(LOG2_E), simd.splat(ROUNDER));
    let rest = simd.mul_add(x, simd.splat(LOG2_E), simd.sub(simd.splat(ROUNDER), whole));
    simd.mul(polynomial(simd, POWER_OF_TWO, rest), simd.with_bits(simd.shl(simd.bits(whole), 23)))
}

#[inline(always)]
fn polynomial<I: Simd, const N: usize>(simd: I, coefficients: [f32; N], x: I::Float) -> I::Float {
    let mut value = simd.splat(coefficients[0]);
    for index in 1..N {
        value = simd.mul_add(value, x, simd.splat(coefficients[index]));
    }
    value
}

/// `numerator / (1 + e^exponent)`.
#[inline(always)]
fn logistic<I: Simd>(simd: I, numerator: I::Float, exponent: I::Float) -> I::Float {
    simd.div(numerator, simd.add(simd.splat(1.0), exp(simd, exponent)))
}

#[inline(always)]
fn abs<I: Simd>(simd: I, x: I::Float) -> I::Float {
    simd.with_bits(simd.and(simd.bits(x), simd.splat_int(i32::MAX)))
}

/// `max(x, 0) - |x| erfc(|x| / √2) / 2`, by formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn gelu<I: Simd>(simd: I, x: I::Float) -> I::Float {
    const ERFC: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let size = abs(simd, x);
    let divisor = simd.mul_add(size, simd.splat(0.327_591_1 * FRAC_1_SQRT_2), simd.splat(1.0));
    let t = simd.div(simd.splat(1.0), divisor);
    let minus_half = simd.mul(size, simd.splat(-0.5));
    let erfc = simd.mul(simd.mul(polynomial(simd, ERFC, t), t), exp(simd, simd.mul(minus_half, size)));
    simd.mul_add(minus_half, erfc, simd.max(simd.splat(0.0), x))
}

#[inline(always)]
pub fn activate<I: Simd>(simd: I, function: Activation, x: I::Float) -> I::Float {
    let zero = simd.splat(0.0);
    match function {
        Activation::Identity => x,
        Activation::Silu => logistic(simd, x, simd.sub(zero, x)),
        Activation::Gelu => gelu(simd, x),
        Activation::GeluTanh => {
            const SLOPE: f32 = -1.595_769_2; // -2 √(2 / π)
            let slope = simd.mul_add(simd.mul(x, x), simd.splat(0.044_715 * SLOPE), simd.splat(SLOPE));
            logistic(simd, x, simd.mul(x, slope))
        }
        Activation::Relu => simd.max(zero, x),
        Activation::ReluSquared => simd.mul(simd.max(zero, x), simd.max(zero, x)),
        Activation::Sigmoid => logistic(simd, simd.splat(1.0), simd.sub(zero, x)),
        Activation::Softplus => {
            // Only gates of a few columns use it.
            let mut lanes = [0.0; MAX_LANES];
            simd.store(x, &mut lanes);
            for x in &mut lanes[..I::LANES] {
                *x = x.max(0.0) + (-x.abs()).exp().ln_1p();
            }
            simd.load(&lanes)
        }
        Activation::SoftCap(cap) => {
            let below_cap = logistic(simd, simd.splat(2.0 * cap), simd.mul(x, simd.splat(2.0 / cap)));
            simd.sub(simd.splat(cap), below_cap)
        }
        Activation::Clamp(limit) => simd.max(simd.splat(-limit), simd.min(simd.splat(limit), x)),
        Activation::ClampedSwish { sharpness, limit } => {
            let bounded = simd.min(simd.splat(limit), x);
            logistic(simd, bounded, simd.mul(bounded, simd.splat(-sharpness)))
        }
    }
}

/// The size of the E4M3 number in each lane's low byte, taking its NaN for one more number.
#[inline(always)]
pub fn e4m3_size<I: Simd>(simd: I, bytes: I::Int) -> I::Float {
    let moved = simd.shl(simd.and(bytes, simd.splat_int(0x7f)), 20);
    let normal = simd.with_bits(simd.add_int(moved, simd.splat_int((127 - 7) << 23)));
    // The second is the smaller only for subnormals.
    simd.min(normal, simd.mul_add(normal, simd.splat(2.0), simd.splat(-1.0 / 64.0)))
}

/// Rounds whole vectors to integers within `±peak`, and returns what 1 stands for. A NaN among
/// them makes that NaN, so that it is never lost.
#[inline(always)]
pub fn round_to_bytes<I: Simd>(simd: I, numbers: &[f32], peak: u8, bytes: &mut [i8]) -> f32 {
    // As integers, magnitudes keep their order and NaN is above them all.
    let mut largest = simd.splat_int(0);
    for numbers in numbers.chunks_exact(I::LANES) {
        largest = simd.max_int(largest, simd.bits(abs(simd, simd.load(numbers))));
    }
    let mut lanes = [0; MAX_LANES];
    simd.store_int(largest, &mut lanes);
    let largest = f32::from_bits(lanes[..I::LANES].iter().fold(0, |a, &b| a.max(b)) as u32);
    let inverse = simd.splat(if largest > 1e-30 { f32::from(peak) / largest } else { 0.0 });
    for (numbers, bytes) in numbers.chunks_exact(I::LANES).zip(bytes.chunks_exact_mut(I::LANES)) {
        simd.store_i8(simd.round(simd.mul(simd.load(numbers), inverse)), bytes);
    }
    largest * (1.0 / f32::from(peak))
}
