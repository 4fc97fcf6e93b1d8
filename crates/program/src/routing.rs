//! Choosing a token's experts.

use crate::Vector;

/// How a router's scores become weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    /// A softmax over all experts.
    Softmax,
    /// A sigmoid of each.
    Sigmoid,
}

/// Limits the choice to the best few of some equal groups of experts.
#[derive(Clone, Copy, Debug)]
pub struct ExpertGroups {
    /// How many groups there are.
    pub count: usize,
    /// How many stay in the running.
    pub kept: usize,
    /// A group's merit is the sum of this many of its best experts'.
    pub summed: usize,
}

/// The rule by which a token's scores choose and weigh its experts.
#[derive(Clone, Debug)]
pub struct Routing {
    /// Experts for each token.
    pub chosen: usize,
    /// How scores become weights.
    pub scoring: Scoring,
    /// Added to the weights for the choice only.
    pub choice_bias: Option<Vector>,
    /// Narrows the choice.
    pub groups: Option<ExpertGroups>,
    /// Whether the chosen weights are scaled to sum to 1.
    pub normalise: bool,
    /// Finally multiplies the weights: one factor for all experts, or one each.
    pub factors: Vector,
}

impl Routing {
    /// Fills `choices` with experts and their weights, best first. A tie goes to the lower index.
    pub fn choose(&self, scores: &[f32], scratch: &mut Vec<f32>, choices: &mut [(usize, f32)]) {
        let experts = scores.len();
        scratch.resize(4 * experts, 0.0);
        let (weights, rest) = scratch.split_at_mut(experts);
        let (merits, rest) = rest.split_at_mut(experts);
        self.weigh(scores, weights);
        for (expert, merit) in merits.iter_mut().enumerate() {
            *merit = weights[expert] + self.choice_bias.as_ref().map_or(0.0, |bias| bias[expert]);
        }
        if let Some(groups) = self.groups {
            groups.rule_out_the_worst(merits, rest);
        }
        for choice in choices.iter_mut() {
            let (expert, _) = take_best(merits);
            *choice = (expert, weights[expert]);
        }
        let total = if self.normalise { choices.iter().map(|choice| choice.1).sum::<f32>() } else { 1.0 };
        for (expert, weight) in choices {
            *weight = *weight / (total + 1e-20) * self.factors[*expert % self.factors.len()];
        }
    }

    fn weigh(&self, scores: &[f32], weights: &mut [f32]) {
        let peak = scores.iter().copied().fold(f32::MIN, f32::max);
        for (weight, score) in weights.iter_mut().zip(scores) {
            *weight = match self.scoring {
                Scoring::Softmax => (score - peak).exp(),
                Scoring::Sigmoid => 1.0 / (1.0 + (-score).exp()),
            };
        }
        if self.scoring == Scoring::Softmax {
            let total: f32 = weights.iter().sum();
            weights.iter_mut().for_each(|weight| *weight /= total);
        }
    }
}

impl ExpertGroups {
    fn rule_out_the_worst(self, merits: &mut [f32], scratch: &mut [f32]) {
        let size = merits.len() / self.count;
        let (copy, group_merits) = scratch[..merits.len() + self.count].split_at_mut(merits.len());
        copy.copy_from_slice(merits);
        for (merit, members) in group_merits.iter_mut().zip(copy.chunks_exact_mut(size)) {
            *merit = (0..self.summed).map(|_| take_best(members).1).sum();
        }
        for _ in 0..self.kept {
            take_best(group_merits);
        }
        for (&merit, members) in group_merits.iter().zip(merits.chunks_exact_mut(size)) {
            if merit != TAKEN {
                members.fill(TAKEN);
            }
        }
    }
}

const TAKEN: f32 = f32::NEG_INFINITY;

fn take_best(merits: &mut [f32]) -> (usize, f32) {
    let better = |best: usize, index: usize| if merits[index] > merits[best] { index } else { best };
    let best = (1..merits.len()).fold(0, better);
    (best, std::mem::replace(&mut merits[best], TAKEN))
}
