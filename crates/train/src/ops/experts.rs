//! A mixture of experts. Gradients reach the router through the chosen experts' weights.

use chaski_program::{Activation, Expert, Experts, Routing, Scoring};

use super::Ops;
use crate::parameters::Gradients;
use crate::sheet::Sheet;
use crate::vector::{add_scaled, dot, softmax};

/// The rows that chose one expert, and the weight that each gave it.
#[derive(Clone, Default)]
struct Chosen {
    rows: Vec<usize>,
    weights: Vec<f32>,
}

/// All that an expert makes of its rows.
struct Work {
    input: Sheet,
    gate: Sheet,
    up: Sheet,
    inner: Sheet,
    result: Sheet,
}

/// Each expert that some row chooses, with its index.
fn route(routing: &Routing, scores: &Sheet) -> impl Iterator<Item = (usize, Chosen)> {
    let mut all = vec![Chosen::default(); scores.width];
    let (mut scratch, mut choices) = (Vec::new(), vec![(0, 0.0); routing.chosen]);
    for row in 0..scores.rows() {
        routing.choose(scores.row(row), &mut scratch, &mut choices);
        for &(expert, weight) in &choices {
            all[expert].rows.push(row);
            all[expert].weights.push(weight);
        }
    }
    all.into_iter().enumerate().filter(|(_, chosen)| !chosen.rows.is_empty())
}

impl Ops<'_> {
    fn run_expert(&self, expert: &Expert, activation: Activation, input: &Sheet, rows: &[usize]) -> Work {
        let input = self.machine.gather(input.grid(), rows);
        let [gate, up] = [&expert.gate, &expert.up].map(|matrix| self.weights.project(matrix, input.grid()));
        let inner = self.activate(activation, &gate, Some(&up));
        Work { result: self.weights.project(&expert.down, inner.grid()), input, gate, up, inner }
    }

    pub(super) fn mix(&self, mixture: &Experts, input: &Sheet, scores: &Sheet) -> Sheet {
        let mut sums = self.machine.zeros(input.rows(), input.width);
        for (expert, Chosen { rows, weights }) in route(&mixture.routing, scores) {
            let work = self.run_expert(&mixture.experts[expert], mixture.activation, input, &rows);
            for (index, &row) in rows.iter().enumerate() {
                add_scaled(sums.row_mut(row), weights[index], work.result.row(index));
            }
        }
        sums
    }

    /// The gradients of the input and of the scores.
    pub(super) fn mix_back(
        &self,
        gradients: &mut Gradients,
        mixture: &Experts,
        input: &Sheet,
        scores: &Sheet,
        slope: &Sheet,
    ) -> Vec<Sheet> {
        let (machine, routing) = (self.machine, &mixture.routing);
        let mut input_back = machine.zeros(input.rows(), input.width);
        // For each row and expert: its weight less the final factor, and that weight's gradient.
        let [mut shares, mut share_back] = [(); 2].map(|()| machine.zeros(scores.rows(), scores.width));
        let mut factor_back = vec![0.0; routing.factors.len()];
        for (index, Chosen { rows, weights }) in route(routing, scores) {
            let (expert, which_factor) = (&mixture.experts[index], index % routing.factors.len());
            let work = self.run_expert(expert, mixture.activation, input, &rows);
            let mut result_back = machine.gather(slope.grid(), &rows);
            for (at, &row) in rows.iter().enumerate() {
                let (weight_back, factor) =
                    (dot(slope.row(row), work.result.row(at)), routing.factors[which_factor]);
                let share = if factor == 0.0 { 0.0 } else { weights[at] / factor };
                (shares.row_mut(row)[index], share_back.row_mut(row)[index]) = (share, weight_back * factor);
                factor_back[which_factor] += weight_back * share;
                machine.kit.scale(&[weights[at]], result_back.row_mut(at));
            }
            let mut back = |projection, input: &Sheet, slope: &Sheet| {
                let back = self.weights.project_back(gradients, projection, Some(input.grid()), slope, true);
                back.expect("it was wanted")
            };
            let inner_back = back(&expert.down, &work.inner, &result_back);
            let slopes = self.activate_back(mixture.activation, &work.gate, Some(&work.up), &inner_back);
            for (projection, slope) in [&expert.gate, &expert.up].into_iter().zip(&slopes) {
                let terms = back(projection, &work.input, slope);
                for (at, &row) in rows.iter().enumerate() {
                    add_scaled(input_back.row_mut(row), 1.0, terms.row(at));
                }
            }
        }
        self.weights.learn(gradients, Some(&routing.factors), |sums| sums.copy_from_slice(&factor_back));
        let score_back = machine.fill(scores.rows(), scores.width, |row, back| {
            self.route_back(routing, scores.row(row), [shares.row(row), share_back.row(row)], back);
        });
        vec![input_back, score_back]
    }

    /// One row's gradient by its scores. It goes by way of that by the logarithm of each expert's
    /// softmax or sigmoid, which is zero for those not chosen.
    fn route_back(
        &self,
        routing: &Routing,
        scores: &[f32],
        [shares, share_back]: [&[f32]; 2],
        back: &mut [f32],
    ) {
        let total = dot(shares, share_back);
        let (mean, total) = if routing.normalise { (total, 0.0) } else { (0.0, total) };
        match routing.scoring {
            Scoring::Softmax => {
                back.copy_from_slice(scores);
                softmax(&self.machine.kit, back, None, 1.0);
            }
            Scoring::Sigmoid => self.machine.kit.activate(Activation::Sigmoid, scores, None, back),
        }
        for (expert, back) in back.iter_mut().enumerate() {
            let (by_logarithm, probability) = (shares[expert] * (share_back[expert] - mean), *back);
            *back = match routing.scoring {
                Scoring::Softmax => by_logarithm - probability * total,
                Scoring::Sigmoid => by_logarithm * (1.0 - probability),
            };
        }
    }
}
