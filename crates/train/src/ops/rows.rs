//! Norms, joins and convolutions.

use chaski_program::{Norm, NormKind, Part, Vector};

use super::{Ops, learn_factors, part};
use crate::parameters::Gradients;
use crate::sheet::Sheet;
use crate::vector::{add_products, dot, sum};

impl Ops<'_> {
    pub(super) fn normalise(&self, norm: &Norm, input: &Sheet) -> Sheet {
        let kit = &self.machine.kit;
        self.machine
            .fill(input.rows(), input.width, |row, result| kit.normalise(norm, input.row(row), result))
    }

    pub(super) fn normalise_back(
        &self,
        gradients: &mut Gradients,
        norm: &Norm,
        input: &Sheet,
        slope: Sheet,
    ) -> Sheet {
        self.weights.learn_bias(gradients, norm.bias.as_ref(), &slope);
        self.weights.learn(gradients, norm.weight.as_ref(), |sums| {
            let plain = Norm { weight: None, bias: None, ..*norm };
            learn_factors(sums, &slope, &self.normalise(&plain, input));
        });
        let (mut slope, len) = (slope, norm.group as f32);
        self.machine.scale(&mut slope, norm.weight.as_deref().unwrap_or(&[1.0]));
        let mean = |numbers: &[f32]| if norm.kind == NormKind::Layer { sum(numbers) / len } else { 0.0 };
        self.machine.fill(input.rows(), input.width, |row, back| {
            let groups = input.row(row).chunks_exact(norm.group).zip(slope.row(row).chunks_exact(norm.group));
            for (back, (input, slope)) in back.chunks_exact_mut(norm.group).zip(groups) {
                let (centre, slope_centre) = (mean(input), mean(slope));
                back.iter_mut().zip(input).for_each(|(centred, x)| *centred = x - centre);
                let square = dot(back, back) / len + norm.epsilon;
                let (along, inverse) = (dot(back, slope) / len / square, 1.0 / square.sqrt());
                for (centred, slope) in back.iter_mut().zip(slope) {
                    *centred = (slope - slope_centre - *centred * along) * inverse;
                }
            }
        })
    }

    pub(super) fn join(&self, parts: &[Part], groups: usize, inputs: &[&Sheet], width: usize) -> Sheet {
        self.machine.fill(inputs[0].rows(), width, |row, mut joined| {
            for group in 0..groups {
                for (Part { columns, .. }, input) in parts.iter().zip(inputs) {
                    let place = joined.split_off_mut(..columns.len()).expect("a checked width");
                    place
                        .copy_from_slice(&input.row(row)[part(group, input.width / groups)][columns.clone()]);
                }
            }
        })
    }

    pub(super) fn join_back(&self, parts: &[Part], groups: usize, slope: &Sheet) -> Vec<Sheet> {
        let mut start = 0;
        let back = |Part { value, columns }: &Part| {
            let (mut back, place) = (self.zeros_like(*value), start..start + columns.len());
            start = place.end;
            self.machine.each_row(&mut back, |row, back| {
                let pieces = slope.row(row).chunks_exact(slope.width / groups);
                for (back, piece) in back.chunks_exact_mut(back.len() / groups).zip(pieces) {
                    back[columns.clone()].copy_from_slice(&piece[place.clone()]);
                }
            });
            back
        };
        parts.iter().map(back).collect()
    }

    pub(super) fn convolve(&self, taps: &[f32], input: &Sheet) -> Sheet {
        self.machine.fill(input.rows(), input.width, |row, sums| {
            sums.fill(0.0);
            for (age, tap) in taps.rchunks_exact(input.width).enumerate().take(self.batch.positions[row] + 1)
            {
                add_products(sums, tap, input.row(row - age));
            }
        })
    }

    pub(super) fn convolve_back(
        &self,
        gradients: &mut Gradients,
        taps: &Vector,
        inputs: &[&Sheet],
        slope: &Sheet,
    ) -> Sheet {
        let positions = &self.batch.positions;
        self.weights.learn(gradients, Some(taps), |sums| {
            for (age, sums) in sums.rchunks_exact_mut(slope.width).enumerate() {
                for row in (0..slope.rows()).filter(|&row| positions[row] >= age) {
                    add_products(sums, slope.row(row), inputs[0].row(row - age));
                }
            }
        });
        self.machine.fill(slope.rows(), slope.width, |row, sums| {
            sums.fill(0.0);
            for (age, tap) in taps.rchunks_exact(slope.width).enumerate() {
                if positions.get(row + age).is_some_and(|&position| position >= age) {
                    add_products(sums, tap, slope.row(row + age));
                }
            }
        })
    }
}
