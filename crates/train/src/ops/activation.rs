//! Activations and gates.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use chaski_cpu::toolkit::Toolkit;
use chaski_program::Activation;

use super::Ops;
use crate::sheet::Sheet;
use crate::vector::sum;

/// `1 / √(2π)`.
const NORMAL_PEAK: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;
/// The cubic's share in the approximation of GELU.
const CUBIC: f32 = 0.044_715;

impl Ops<'_> {
    pub(super) fn activate(&self, function: Activation, input: &Sheet, gated: Option<&Sheet>) -> Sheet {
        self.machine.fill(input.rows(), gated.unwrap_or(input).width, |row, result| {
            self.machine.kit.activate(function, input.row(row), gated.map(|gated| gated.row(row)), result);
        })
    }

    /// The gradients of the input and of what it gates.
    pub(super) fn activate_back(
        &self,
        function: Activation,
        input: &Sheet,
        gated: Option<&Sheet>,
        slope: &Sheet,
    ) -> Vec<Sheet> {
        let (machine, rows, width) = (self.machine, slope.rows(), slope.width);
        if input.width < width {
            let spread = machine.fill(rows, width, |row, spread| spread.fill(input[row]));
            let mut backs = self.activate_back(function, &spread, gated, slope);
            backs[0] = machine.fill(rows, 1, |row, total| total[0] = sum(backs[0].row(row)));
            return backs;
        }
        let (limit, raise) = match function {
            Activation::ClampedSwish { limit, .. } => (limit, 1.0),
            _ => (f32::INFINITY, 0.0),
        };
        let input_back = machine.fill(rows, width, |row, back| {
            derivatives(&machine.kit, function, input.row(row), back);
            machine.kit.scale(slope.row(row), back);
            if let Some(gated) = gated {
                combine(back, gated.row(row), |back, y| back * (y.clamp(-limit, limit) + raise));
            }
        });
        let gated_back = gated.map(|gated| {
            machine.fill(rows, width, |row, back| {
                machine.kit.activate(function, input.row(row), None, back);
                machine.kit.scale(slope.row(row), back);
                if limit.is_finite() {
                    combine(back, gated.row(row), |back, y| back * step(y.abs() <= limit));
                }
            })
        });
        [input_back].into_iter().chain(gated_back).collect()
    }
}

#[inline(always)]
fn combine(results: &mut [f32], inputs: &[f32], function: impl Fn(f32, f32) -> f32) {
    results.iter_mut().zip(inputs).for_each(|(result, &x)| *result = function(*result, x));
}

#[inline(always)]
fn step(is_on: bool) -> f32 {
    if is_on { 1.0 } else { 0.0 }
}

/// Writes `finish(sigmoid(argument(x)), x)` for each input.
#[inline(always)]
fn by_sigmoid(
    kit: &Toolkit,
    inputs: &[f32],
    results: &mut [f32],
    argument: impl Fn(f32) -> f32,
    finish: impl Fn(f32, f32) -> f32,
) {
    combine(results, inputs, |_, x| -argument(x));
    kit.exponentiate(results, 0.0);
    kit.vectorised(
        #[inline(always)]
        || combine(results, inputs, |power, x| finish(1.0 / (1.0 + power), x)),
    );
}

/// Writes a function's derivative at each input.
pub(super) fn derivatives(kit: &Toolkit, function: Activation, inputs: &[f32], results: &mut [f32]) {
    // Of `x * sigmoid(u)`, given that sigmoid and `x * u'`.
    let swish = |sigmoid: f32, stretch: f32| sigmoid * (1.0 + stretch * (1.0 - sigmoid));
    match function {
        Activation::Identity => results.fill(1.0),
        Activation::Silu => by_sigmoid(kit, inputs, results, |x| x, swish),
        Activation::Gelu => combine(results, inputs, |_, x| {
            0.5 * (1.0 + libm::erff(x * FRAC_1_SQRT_2)) + x * NORMAL_PEAK * (-0.5 * x * x).exp()
        }),
        Activation::GeluTanh => {
            let cubic = |x: f32, share: f32| 4.0 * NORMAL_PEAK * x * (1.0 + share * x * x);
            by_sigmoid(kit, inputs, results, |x| cubic(x, CUBIC), |s, x| swish(s, cubic(x, 3.0 * CUBIC)));
        }
        Activation::Relu => combine(results, inputs, |_, x| step(x > 0.0)),
        Activation::ReluSquared => combine(results, inputs, |_, x| 2.0 * x.max(0.0)),
        Activation::Sigmoid => by_sigmoid(kit, inputs, results, |x| x, |s, _| s * (1.0 - s)),
        Activation::Softplus => by_sigmoid(kit, inputs, results, |x| x, |s, _| s),
        Activation::SoftCap(cap) => {
            by_sigmoid(kit, inputs, results, |x| 2.0 / cap * x, |s, _| 4.0 * s * (1.0 - s))
        }
        Activation::Clamp(limit) => combine(results, inputs, |_, x| step(x.abs() <= limit)),
        Activation::ClampedSwish { sharpness, limit } => {
            by_sigmoid(
                kit,
                inputs,
                results,
                |x| sharpness * x,
                |s, x| step(x <= limit) * swish(s, sharpness * x),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use chaski_cpu::{Isa, Pool};

    use super::*;

    #[test]
    fn each_derivative_is_the_slope_of_its_function() {
        use Activation::*;
        const STEP: f32 = 1.0 / 128.0;
        let inputs: Vec<f32> = (-20..20).map(|at| at as f32 / 4.0 + 0.1).collect();
        let swish = ClampedSwish { sharpness: 1.7, limit: 2.0 };
        for isa in Isa::available() {
            let kit = Toolkit::new(isa, Pool::new(1));
            for function in [
                Identity,
                Silu,
                Gelu,
                GeluTanh,
                Relu,
                ReluSquared,
                Sigmoid,
                Softplus,
                SoftCap(3.0),
                Clamp(2.0),
                swish,
            ] {
                let [below, above] = [-STEP, STEP].map(|step| {
                    let (moved, mut values) = (inputs.iter().map(|x| x + step), inputs.clone());
                    kit.activate(function, &moved.collect::<Vec<_>>(), None, &mut values);
                    values
                });
                let mut slopes = inputs.clone();
                derivatives(&kit, function, &inputs, &mut slopes);
                for (at, slope) in slopes.iter().enumerate() {
                    let measured = (above[at] - below[at]) / (2.0 * STEP);
                    assert!((slope - measured).abs() < 5e-4, "{function:?} at {} on {isa}", inputs[at]);
                }
            }
        }
    }
}
