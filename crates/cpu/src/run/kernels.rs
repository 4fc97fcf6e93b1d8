//! The arithmetic of the ops that treat each row apart.

use chaski_program::{Activation, Norm, NormKind};

use crate::simd::Simd;
use crate::simd::math::{self, load_part, store_part};

/// `Σ (x - center)` or, if `SQUARED`, `Σ (x - center)²`.
#[inline(always)]
fn sum<I: Simd, const SQUARED: bool>(simd: I, numbers: &[f32], center: f32) -> f32 {
    let mut sums = [simd.splat(0.0); 2];
    let pairs = numbers.chunks_exact(2 * I::LANES);
    let mut total = 0.0;
    for x in pairs.remainder().iter().map(|x| x - center) {
        total += if SQUARED { x * x } else { x };
    }
    for pair in pairs {
        for half in 0..2 {
            let x = simd.sub(simd.load(&pair[half * I::LANES..]), simd.splat(center));
            sums[half] = if SQUARED { simd.mul_add(x, x, sums[half]) } else { simd.add(x, sums[half]) };
        }
    }
    total + simd.sum(simd.add(sums[0], sums[1]))
}

#[inline(always)]
pub fn normalise<I: Simd>(simd: I, norm: &Norm, input: &[f32], result: &mut [f32]) {
    let len = norm.group as f32;
    for (input, result) in input.chunks_exact(norm.group).zip(result.chunks_exact_mut(norm.group)) {
        let mean = if norm.kind == NormKind::Layer { sum::<I, false>(simd, input, 0.0) / len } else { 0.0 };
        let inverse = 1.0 / (sum::<I, true>(simd, input, mean) / len + norm.epsilon).sqrt();
        for (result, x) in result.iter_mut().zip(input) {
            *result = (x - mean) * inverse;
        }
    }
    if let Some(weight) = &norm.weight {
        scale(weight, result);
    }
    if let Some(bias) = &norm.bias {
        for result in result.chunks_exact_mut(bias.len()) {
            add_to(bias, result);
        }
    }
}

#[inline(always)]
pub fn add_to(terms: &[f32], row: &mut [f32]) {
    for (x, term) in row.iter_mut().zip(terms) {
        *x += term;
    }
}

/// Multiplies by `factors`, which repeat along the row.
#[inline(always)]
pub fn scale(factors: &[f32], row: &mut [f32]) {
    if let &[factor] = factors {
        for x in row {
            *x *= factor;
        }
        return;
    }
    for piece in row.chunks_exact_mut(factors.len()) {
        for (x, factor) in piece.iter_mut().zip(factors) {
            *x *= factor;
        }
    }
}

/// `function(input)`, times `gated` if there is one. An input of one column covers all of it.
#[inline(always)]
pub fn activate<I: Simd>(
    simd: I,
    function: Activation,
    input: &[f32],
    gated: Option<&[f32]>,
    result: &mut [f32],
) {
    // The commonest functions get loops of their own, free of the choice.
    match function {
        Activation::Silu => activate_with(simd, Activation::Silu, input, gated, result),
        Activation::Gelu => activate_with(simd, Activation::Gelu, input, gated, result),
        Activation::GeluTanh => activate_with(simd, Activation::GeluTanh, input, gated, result),
        _ => activate_with(simd, function, input, gated, result),
    }
}

#[inline(always)]
fn activate_with<I: Simd>(
    simd: I,
    function: Activation,
    input: &[f32],
    gated: Option<&[f32]>,
    result: &mut [f32],
) {
    let (len, is_gated, gated) = (result.len(), gated.is_some(), gated.unwrap_or(input));
    // Whole vectors first: without the tail's calls in it, this loop keeps its constants.
    let whole = if input.len() == len { len - len % I::LANES } else { 0 };
    let inputs = input.chunks_exact(I::LANES).zip(gated.chunks_exact(I::LANES));
    for ((x, gated), result) in inputs.zip(result[..whole].chunks_exact_mut(I::LANES)) {
        simd.store(gate(simd, function, simd.load(x), is_gated.then_some(simd.load(gated))), result);
    }
    for start in (whole..len).step_by(I::LANES) {
        let x = if input.len() == len { load_part(simd, &input[start..]) } else { simd.splat(input[0]) };
        let gated = is_gated.then_some(load_part(simd, &gated[start..]));
        store_part(simd, gate(simd, function, x, gated), &mut result[start..]);
    }
}

#[inline(always)]
fn gate<I: Simd>(simd: I, function: Activation, x: I::Float, gated: Option<I::Float>) -> I::Float {
    let value = math::activate(simd, function, x);
    match (gated, function) {
        (None, _) => value,
        (Some(gated), Activation::ClampedSwish { limit, .. }) => {
            let bounded = simd.min(simd.splat(limit), simd.max(simd.splat(-limit), gated));
            simd.mul(value, simd.add(bounded, simd.splat(1.0)))
        }
        (Some(gated), _) => simd.mul(value, gated),
    }
}
