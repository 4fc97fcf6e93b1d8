//! How gradients become changes: the settings of a run, its schedule and its optimiser.

use std::f64::consts::PI;

use chaski_cpu::toolkit::Toolkit;
use serde::Serialize;

use crate::error::require;
use crate::parameters::{Gradients, zeros_like};
use crate::sheet::BAND;
use crate::vector::dot;
use crate::{Parameter, Result};

/// A rule for updates. Both follow PyTorch, and shrink weights apart from their gradient.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Optimizer {
    /// Adam with decoupled weight decay.
    AdamW {
        /// How much of the mean gradient, and of the mean square, each step keeps.
        betas: [f32; 2],
        /// Keeps the divisor from zero.
        epsilon: f32,
    },
    /// Gradient descent.
    Sgd {
        /// How much of its velocity each step keeps. At 0 it needs no memory.
        momentum: f32,
    },
}

impl Default for Optimizer {
    fn default() -> Self {
        Self::AdamW { betas: [0.9, 0.999], epsilon: 1e-8 }
    }
}

/// How the learning rate falls to zero after the warm-up, as transformers' schedules do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Decay {
    /// Along half a cosine.
    #[default]
    Cosine,
    /// Along a line.
    Linear,
    /// It stays.
    Constant,
}

/// The course of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Settings {
    /// Passes over the examples. By default, 3.
    pub epochs: usize,
    /// Stop after this many steps instead, however many epochs that takes.
    pub steps: Option<usize>,
    /// Examples that run together. By default, 4.
    pub batch_size: usize,
    /// Batches whose gradients make one step. By default, 1.
    pub accumulation: usize,
    /// By default, AdamW.
    pub optimizer: Optimizer,
    /// The peak rate. The default, 0.0002, suits LoRA; training whole tensors wants a tenth of it.
    pub learning_rate: f32,
    /// Steps over which the rate rises from zero. By default, a twentieth of them.
    pub warmup: Option<usize>,
    /// How it falls after them.
    pub decay: Decay,
    /// Each step shrinks matrices by this times the rate. By default, 0.
    pub weight_decay: f32,
    /// The longest that a step's whole gradient may be, or 0 for no limit. By default, 1.
    pub clip: f32,
    /// For the order of the examples in each epoch; with none they keep theirs. By default, 0.
    pub seed: Option<u64>,
    /// Evaluate every so many steps, besides at the start and after each epoch.
    #[serde(skip)]
    pub evaluate_every: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            epochs: 3,
            steps: None,
            batch_size: 4,
            accumulation: 1,
            optimizer: Optimizer::default(),
            learning_rate: 2e-4,
            warmup: None,
            decay: Decay::default(),
            weight_decay: 0.0,
            clip: 1.0,
            seed: Some(0),
            evaluate_every: None,
        }
    }
}

impl Settings {
    /// Refuses values that are out of range.
    pub fn check(&self) -> Result<()> {
        let counts = [
            ("number of epochs", Some(self.epochs)),
            ("number of steps", self.steps),
            ("batch size", Some(self.batch_size)),
            ("accumulation", Some(self.accumulation)),
            ("interval between evaluations", self.evaluate_every),
        ];
        for (name, count) in counts {
            require!(count != Some(0), "the {name} must be at least 1");
        }
        let rate = self.learning_rate;
        require!(rate.is_finite() && rate > 0.0, "the learning rate must be above 0, not {rate}");
        for (name, value) in [("weight decay", self.weight_decay), ("clipping norm", self.clip)] {
            require!(value.is_finite() && value >= 0.0, "the {name} must be 0 or more, not {value}");
        }
        let shares = match self.optimizer {
            Optimizer::AdamW { betas, epsilon } => {
                require!(epsilon.is_finite() && epsilon > 0.0, "epsilon must be above 0, not {epsilon}");
                betas.map(|beta| ("a beta", beta))
            }
            Optimizer::Sgd { momentum } => [("the momentum", momentum); 2],
        };
        for (name, share) in shares {
            require!((0.0..1.0).contains(&share), "{name} must be at least 0 and below 1, not {share}");
        }
        Ok(())
    }

    /// The learning rate after `done` of `total` steps.
    pub fn rate(&self, done: usize, total: usize) -> f32 {
        let warmup = self.warmup.unwrap_or(total / 20);
        let progress = || (done - warmup) as f64 / total.saturating_sub(warmup).max(1) as f64;
        let share = match self.decay {
            _ if done < warmup => done as f64 / warmup as f64,
            Decay::Cosine => 0.5 * (1.0 + (PI * progress()).cos()),
            Decay::Linear => 1.0 - progress(),
            Decay::Constant => 1.0,
        };
        self.learning_rate * share as f32
    }
}

/// What an optimiser holds for each number of each parameter.
pub(crate) struct State {
    /// Zero between steps.
    pub gradients: Vec<Vec<f32>>,
    /// AdamW's two, SGD's one or none.
    pub moments: Vec<Vec<Vec<f32>>>,
}

impl State {
    pub fn new(optimizer: Optimizer, parameters: &[Parameter]) -> Self {
        let count = match optimizer {
            Optimizer::AdamW { .. } => 2,
            Optimizer::Sgd { momentum } => usize::from(momentum > 0.0),
        };
        Self {
            gradients: zeros_like(parameters),
            moments: (0..count).map(|_| zeros_like(parameters)).collect(),
        }
    }

    /// Makes a step from the gradients, and clears them.
    pub fn update(
        &mut self,
        kit: &Toolkit,
        parameters: &mut [Parameter],
        settings: &Settings,
        update: Update,
    ) {
        let mut bands = Vec::new();
        let mut moments: Vec<_> =
            self.moments.iter_mut().map(|all| all.iter_mut().flat_map(|one| one.chunks_mut(BAND))).collect();
        for (parameter, gradients) in parameters.iter_mut().zip(&mut self.gradients) {
            // As is usual, norms and biases do not shrink.
            let kept =
                if parameter.shape.len() > 1 { 1.0 - update.rate * settings.weight_decay } else { 1.0 };
            for (values, gradients) in parameter.values.chunks_mut(BAND).zip(gradients.chunks_mut(BAND)) {
                let moments =
                    [0, 1].map(|index| moments.get_mut(index).and_then(Iterator::next).unwrap_or_default());
                bands.push(Band { kept, values, gradients, moments });
            }
        }
        kit.for_each(&mut bands, |_, band| {
            kit.vectorised(
                #[inline(always)]
                || band.update(settings.optimizer, update),
            );
        });
    }
}

/// The numbers that are particular to one step.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    /// Counted from 1.
    pub step: usize,
    pub rate: f32,
    /// What clipping multiplies the gradients by.
    pub factor: f32,
}

/// A stretch of one parameter.
struct Band<'a> {
    /// The share of each value that weight decay leaves.
    kept: f32,
    values: &'a mut [f32],
    gradients: &'a mut [f32],
    moments: [&'a mut [f32]; 2],
}

impl Band<'_> {
    #[inline(always)]
    fn update(&mut self, optimizer: Optimizer, Update { step, rate, factor }: Update) {
        let (kept, [means, squares]) = (self.kept, &mut self.moments);
        let pairs = self.values.iter_mut().zip(self.gradients.iter().map(|gradient| gradient * factor));
        match optimizer {
            Optimizer::AdamW { betas: [first, second], epsilon } => {
                let seen = [first, second].map(|beta| (1.0 - f64::from(beta).powf(step as f64)) as f32);
                let (rate, unbias) = (rate / seen[0], 1.0 / seen[1].sqrt());
                for ((value, gradient), (mean, square)) in pairs.zip(means.iter_mut().zip(squares.iter_mut()))
                {
                    *mean = first * *mean + (1.0 - first) * gradient;
                    *square = second * *square + (1.0 - second) * gradient * gradient;
                    *value = kept * *value - rate * *mean / (square.sqrt() * unbias + epsilon);
                }
            }
            Optimizer::Sgd { .. } if means.is_empty() => {
                pairs.for_each(|(value, gradient)| *value = kept * *value - rate * gradient);
            }
            Optimizer::Sgd { momentum } => {
                for ((value, gradient), velocity) in pairs.zip(means.iter_mut()) {
                    *velocity = momentum * *velocity + gradient;
                    *value = kept * *value - rate * *velocity;
                }
            }
        }
        self.gradients.fill(0.0);
    }
}

/// The length of all the gradients as one vector.
pub(crate) fn length(kit: &Toolkit, gradients: &Gradients) -> f32 {
    let mut bands: Vec<_> =
        gradients.iter().flat_map(|one| one.chunks(BAND)).map(|band| (band, 0.0)).collect();
    kit.for_each(&mut bands, |_, (band, square)| *square = f64::from(dot(band, band)));
    bands.iter().map(|(_, square)| square).sum::<f64>().sqrt() as f32
}
