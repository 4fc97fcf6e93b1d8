//! One batch's way through the program and back.

use chaski_program::Rows;

use crate::batch::Batch;
use crate::graph::{Graph, Keep};
use crate::ops::Ops;
use crate::parameters::Gradients;
use crate::sheet::Sheet;
use crate::vector::softmax;
use crate::weights::Weights;

/// Bounds the memory of logits, which are wider than anything else.
const LOGIT_ROWS: usize = 128;

/// How well some tokens were predicted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// How many tokens were scored.
    pub tokens: usize,
    /// How many of them the model found likeliest.
    pub correct: usize,
    /// The sum of their negative log-probabilities.
    pub total_loss: f64,
}

impl Score {
    /// The mean cross-entropy, in nats.
    pub fn loss(&self) -> f32 {
        (self.total_loss / self.tokens as f64) as f32
    }

    /// The share of tokens that the model found likeliest.
    pub fn accuracy(&self) -> f32 {
        self.correct as f32 / self.tokens as f32
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.correct += other.correct;
        self.total_loss += other.total_loss;
    }
}

pub(crate) struct Tape<'a> {
    graph: &'a Graph,
    ops: Ops<'a>,
    keep: Keep,
    values: Vec<Option<Sheet>>,
    /// The loss's gradient by each value, so far.
    slopes: Vec<Option<Sheet>>,
}

impl<'a> Tape<'a> {
    pub fn new(graph: &'a Graph, weights: &'a Weights, batch: &'a Batch, keep: Keep) -> Self {
        let empty = || graph.links.iter().map(|_| None).collect();
        Self { graph, ops: Ops::new(&graph.program, weights, batch), keep, values: empty(), slopes: empty() }
    }

    /// Scores the batch. Given `gradients`, it adds those of `weight` times the total loss.
    pub fn run(mut self, mut gradients: Option<&mut Gradients>, weight: f32) -> Score {
        let (body, head) = (self.graph.part(false), self.graph.part(true));
        self.forward(&body);
        let (outputs, mut score) = (self.ops.batch.count(Rows::Outputs), Score::default());
        for first in (0..outputs).step_by(LOGIT_ROWS) {
            self.ops.scored = first..outputs.min(first + LOGIT_ROWS);
            self.forward(&head);
            let mut logits = self.values[self.graph.logits].take().expect("the last node has run");
            score.add(self.differentiate_loss(&mut logits, weight));
            if let Some(gradients) = &mut gradients {
                self.slopes[self.graph.logits] = Some(logits);
                self.backward(&head, gradients);
            }
        }
        if let Some(gradients) = gradients {
            self.backward(&body, gradients);
        }
        score
    }

    /// Replaces logits with the gradient of `weight` times their cross-entropy.
    fn differentiate_loss(&self, logits: &mut Sheet, weight: f32) -> Score {
        let (kit, targets) = (&self.ops.machine.kit, &self.ops.batch.targets[self.ops.scored.clone()]);
        let width = logits.width;
        let mut rows: Vec<_> = logits.chunks_exact_mut(width).map(|row| (row, Score::default())).collect();
        kit.for_each(&mut rows, |index, (row, score)| {
            let logit = row[targets[index]];
            let found = softmax(kit, row, None, weight);
            row[targets[index]] -= weight;
            let total_loss = f64::from(found.log_total - logit);
            *score = Score { tokens: 1, correct: usize::from(logit >= found.peak), total_loss };
        });
        let mut total = Score::default();
        rows.iter().for_each(|(_, score)| total.add(*score));
        total
    }

    fn inputs(&self, index: usize) -> Vec<&Sheet> {
        let value = |&input: &usize| self.values[input].as_ref().expect("inputs are made first");
        self.graph.links[index].inputs.iter().map(value).collect()
    }

    fn compute(&mut self, index: usize) {
        self.restore_inputs(index);
        self.values[index] = Some(self.ops.forward(&self.graph.nodes()[index], &self.inputs(index)));
    }

    fn restore_inputs(&mut self, index: usize) {
        for &input in &self.graph.links[index].inputs {
            if self.values[input].is_none() {
                self.compute(input);
            }
        }
    }

    fn forward(&mut self, nodes: &[usize]) {
        let links = &self.graph.links;
        for &index in nodes {
            self.compute(index);
            for &input in &links[index].inputs {
                if links[input].last_reader == Some(index) && !links[input].is_kept(self.keep) {
                    self.values[input] = None;
                }
            }
        }
    }

    fn backward(&mut self, nodes: &[usize], gradients: &mut Gradients) {
        let links = &self.graph.links;
        for &index in nodes.iter().rev() {
            self.values[index] = None;
            let (link, Some(slope)) = (&links[index], self.slopes[index].take()) else { continue };
            if link.rereads {
                self.restore_inputs(index);
            }
            let inputs = if link.rereads { self.inputs(index) } else { Vec::new() };
            let wanted = link.inputs.iter().any(|&input| links[input].learns);
            let backs = self.ops.backward(gradients, &self.graph.nodes()[index], &inputs, slope, wanted);
            for (&input, back) in link.inputs.iter().zip(backs).filter(|(input, _)| links[**input].learns) {
                match &mut self.slopes[input] {
                    Some(sums) => self.ops.machine.add(sums, &back),
                    empty => *empty = Some(back),
                }
            }
        }
    }
}
