//! The ops that give each row apart.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::Reference;
use super::adapting::Adapting;
use crate::{
    Activation, Experts, Input, Lookup, Node, Norm, NormKind, Op, Pairing, Projection, Rope, Step, Value,
};

pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32
}

impl Reference {
    pub(super) fn row(&self, step: &Step, value: Value, row: usize) -> &[f32] {
        let width = self.program.pass(step.role).expect("a checked step").shape(value).width;
        &self.values[value.0][row * width..][..width]
    }

    /// A row of the first node that has no value yet.
    pub(super) fn adapted_row(&self, step: &Step, node: &Node, row: usize) -> Vec<f32> {
        let adapters = step.adapters(node.shape.rows, row);
        let adapting = Adapting { adapters, role: step.role, node: Value(self.values.len()) };
        let mut result = self.row_of(step, node, row, &adapting);
        adapting.offset(&mut result);
        result
    }

    fn row_of(&self, step: &Step, node: &Node, row: usize, adapting: &Adapting) -> Vec<f32> {
        let (read, width) = (|value: &Value| self.row(step, *value, row), node.shape.width);
        let token_row = || step.selected(node.shape.rows, row);
        match &node.op {
            Op::Embed { table, by } => match (by, step.input) {
                (Lookup::Input, Input::Embeddings(numbers) | Input::Paired(_, numbers)) => {
                    numbers[row * width..][..width].to_vec()
                }
                _ => {
                    let index = step.lookup(*by, row);
                    let mut result = self.matrices[table.0][index * width..][..width].to_vec();
                    adapting.embedding(index, &mut result);
                    result
                }
            },
            Op::Norm { input, norm } => normalise(norm, read(input)),
            Op::Linear { input, projection } => self.project(projection, read(input), adapting, 0),
            Op::HeadLinear { input, heads } => {
                let pieces = read(input).chunks(read(input).len() / heads.len());
                pieces
                    .enumerate()
                    .flat_map(|(head, piece)| self.project(&heads[head], piece, adapting, head))
                    .collect()
            }
            Op::Rope { input, rope } => {
                let (rope, mut result) = (&self.program.ropes[rope.0], read(input).to_vec());
                rotate(rope, step.positions[token_row()] as f32, rope.magnitude, &mut result);
                result
            }
            Op::Attention { query, slot, attention } => {
                self.attend(step, token_row(), read(query), *slot, attention)
            }
            Op::Add { left, right } => read(left).iter().zip(read(right)).map(|(a, b)| a + b).collect(),
            Op::Scale { input, factors } => {
                read(input).iter().zip(factors.iter().cycle()).map(|(x, factor)| x * factor).collect()
            }
            Op::Activate { input, function, gated: None } => {
                read(input).iter().map(|&x| activate(*function, x)).collect()
            }
            Op::Activate { input, function, gated: Some(gated) } => gate(*function, read(input), read(gated)),
            Op::Join { parts, groups } => {
                let pieces = (0..*groups).flat_map(|group| parts.iter().map(move |part| (group, part)));
                let columns = pieces.flat_map(|(group, part)| {
                    let source = read(&part.value);
                    &source[group * source.len() / groups..][part.columns.clone()]
                });
                columns.copied().collect()
            }
            Op::Select { input, rows } => self.row(step, *input, step.selected(*rows, row)).to_vec(),
            Op::Import { slot } => step.imports[*slot][row * width..][..width].to_vec(),
            Op::Experts { input, scores, experts } => self.mix(experts, read(input), read(scores), adapting),
            Op::StoreKv { .. } | Op::Convolve { .. } | Op::DeltaRule(_) => unreachable!("these go by runs"),
        }
    }

    /// `index` is the projection's place among its node's.
    fn project(&self, projection: &Projection, input: &[f32], adapting: &Adapting, index: usize) -> Vec<f32> {
        let bias = |output: usize| projection.bias.as_ref().map_or(0.0, |bias| bias[output]);
        let rows = self.matrices[projection.matrix.0].chunks(input.len());
        let mut result: Vec<f32> = rows
            .enumerate()
            .map(|(output, weights)| dot(weights, input) * projection.scale + bias(output))
            .collect();
        adapting.product(index, input, &mut result);
        result
    }

    fn mix(&self, mixture: &Experts, input: &[f32], scores: &[f32], adapting: &Adapting) -> Vec<f32> {
        let mut choices = vec![(0, 0.0); mixture.routing.chosen];
        mixture.routing.choose(scores, &mut Vec::new(), &mut choices);
        let mut total = vec![0.0; input.len()];
        for (expert, weight) in choices {
            let (first, expert) = (3 * expert, &mixture.experts[expert]);
            let inner = gate(
                mixture.activation,
                &self.project(&expert.gate, input, adapting, first),
                &self.project(&expert.up, input, adapting, first + 1),
            );
            for (total, term) in total.iter_mut().zip(self.project(&expert.down, &inner, adapting, first + 2))
            {
                *total += weight * term;
            }
        }
        total
    }
}

fn normalise(norm: &Norm, row: &[f32]) -> Vec<f32> {
    let mut result = Vec::new();
    for group in row.chunks(norm.group) {
        let len = group.len() as f32;
        let mean = if norm.kind == NormKind::Layer { group.iter().sum::<f32>() / len } else { 0.0 };
        let centred: Vec<f32> = group.iter().map(|x| x - mean).collect();
        let spread = (dot(&centred, &centred) / len + norm.epsilon).sqrt();
        result.extend(centred.iter().map(|x| x / spread));
    }
    for (column, x) in result.iter_mut().enumerate() {
        *x *= norm.weight.as_ref().map_or(1.0, |weight| weight[column % weight.len()]);
        *x += norm.bias.as_ref().map_or(0.0, |bias| bias[column % bias.len()]);
    }
    result
}

pub(super) fn rotate(rope: &Rope, position: f32, magnitude: f32, row: &mut [f32]) {
    for head in row.chunks_mut(rope.head_width) {
        let turning = &mut head[rope.first_column..];
        for (pair, frequency) in rope.frequencies.iter().enumerate() {
            let (first, second) = match rope.pairing {
                Pairing::Adjacent => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + rope.frequencies.len()),
            };
            let ((sin, cos), x, y) = ((position * frequency).sin_cos(), turning[first], turning[second]);
            turning[first] = magnitude * (x * cos - y * sin);
            turning[second] = magnitude * (y * cos + x * sin);
        }
    }
}

pub(super) fn activate(function: Activation, x: f32) -> f32 {
    let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
    match function {
        Activation::Identity => x,
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2)),
        Activation::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh()),
        Activation::Relu => x.clamp(0.0, f32::INFINITY),
        Activation::ReluSquared => x.clamp(0.0, f32::INFINITY).powi(2),
        Activation::Sigmoid => sigmoid(x),
        Activation::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Activation::SoftCap(cap) => cap * (x / cap).tanh(),
        Activation::Clamp(limit) => x.clamp(-limit, limit),
        Activation::ClampedSwish { sharpness, limit } => {
            let bounded = x.clamp(f32::NEG_INFINITY, limit);
            bounded * sigmoid(sharpness * bounded)
        }
    }
}

fn gate(function: Activation, input: &[f32], gated: &[f32]) -> Vec<f32> {
    let factor = |y: f32| match function {
        Activation::ClampedSwish { limit, .. } => y.clamp(-limit, limit) + 1.0,
        _ => y,
    };
    input.iter().cycle().zip(gated).map(|(&x, &y)| activate(function, x) * factor(y)).collect()
}
