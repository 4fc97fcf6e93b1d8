//! A run: epochs of steps, with evaluations between them.

use std::ops::ControlFlow;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::require;
use crate::optimizer::{self, State, Update};
use crate::{Dataset, Error, Example, Network, Result, Score, Settings, checkpoint, noise};

/// A measurement on the way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// How many steps had been made, with the one measured.
    pub step: usize,
    /// See [`Score::loss`].
    pub loss: f32,
    /// See [`Score::accuracy`].
    pub accuracy: f32,
}

/// All that a run has measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Each step's own examples, before its update.
    pub training: Vec<Point>,
    /// The held-out examples.
    pub evaluation: Vec<Point>,
}

/// What a callback hears of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// The parameters were updated.
    Step {
        /// How well its examples were predicted.
        point: Point,
        /// The tokens that ran, scored or not.
        tokens: usize,
        /// Its learning rate.
        rate: f32,
        /// The length of its gradient, before clipping.
        gradient_norm: f32,
    },
    /// The held-out examples were scored.
    Evaluation(Point),
}

/// Takes a network through a data set.
pub struct Trainer {
    network: Network,
    training: Dataset,
    held_out: Dataset,
    settings: Settings,
    state: State,
    history: History,
    /// The epoch at hand, and the order of its examples.
    order: Option<(usize, Vec<usize>)>,
}

impl Trainer {
    /// A run that has not started. `held_out` may be empty.
    pub fn new(network: Network, training: Dataset, held_out: Dataset, settings: Settings) -> Result<Self> {
        settings.check()?;
        require!(!training.examples().is_empty(), "there are no examples to train on");
        training
            .examples()
            .iter()
            .chain(held_out.examples())
            .try_for_each(|example| network.check(example))?;
        let state = State::new(settings.optimizer, network.parameters());
        Ok(Self { network, training, held_out, settings, state, history: History::default(), order: None })
    }

    /// The network, as trained so far.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The examples that it learns from, and those held out.
    pub fn data(&self) -> (&Dataset, &Dataset) {
        (&self.training, &self.held_out)
    }

    /// What has been measured so far.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The steps made so far.
    pub fn steps_done(&self) -> usize {
        self.history.training.len()
    }

    /// The steps in an epoch, whose last may have fewer examples than the others.
    pub fn epoch_steps(&self) -> usize {
        self.training.examples().len().div_ceil(self.step_examples())
    }

    /// The steps in the whole run.
    pub fn total_steps(&self) -> usize {
        self.settings.steps.unwrap_or(self.epoch_steps().saturating_mul(self.settings.epochs))
    }

    /// Whether nothing is left to do.
    pub fn is_finished(&self) -> bool {
        self.steps_done() >= self.total_steps() && !self.owes_evaluation()
    }

    /// Runs to the end of the epoch at hand and evaluates, unless `callback` breaks off first. A
    /// later call goes on from there.
    pub fn epoch<B>(
        &mut self,
        mut callback: impl FnMut(&Self, Event) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>> {
        let end = (self.steps_done() + 1).next_multiple_of(self.epoch_steps()).min(self.total_steps());
        while self.steps_done() < end || self.owes_evaluation() {
            let event = if self.owes_evaluation() { self.record_evaluation()? } else { self.step()? };
            if let ControlFlow::Break(reason) = callback(self, event) {
                return Ok(ControlFlow::Break(reason));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Runs all the epochs that are left, unless `callback` breaks off first.
    pub fn run<B>(
        &mut self,
        mut callback: impl FnMut(&Self, Event) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>> {
        let mut flow = ControlFlow::Continue(());
        while flow.is_continue() && !self.is_finished() {
            flow = self.epoch(&mut callback)?;
        }
        Ok(flow)
    }

    /// How well the held-out examples are predicted now.
    pub fn evaluate(&self) -> Result<Score> {
        let (examples, mut score): (Vec<_>, _) =
            (self.held_out.examples().iter().collect(), Score::default());
        for batch in examples.chunks(self.settings.batch_size) {
            score.add(self.network.score(batch)?);
        }
        Ok(score)
    }

    /// Writes all that [`Self::resume`] needs. What was at `path` stays until the new file is whole.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let values = self.network.parameters().iter().map(|parameter| &parameter.values);
        let arrays = values.chain(self.state.moments.iter().flatten());
        checkpoint::write(path.as_ref(), self.identity(), &self.history, arrays)
    }

    /// Goes on from a checkpoint. One that is damaged, or that was made with another model, other
    /// data or other settings, is refused and changes nothing.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let identity = self.identity();
        self.history = self.network.change(|_, parameters| {
            let values = parameters.iter_mut().map(|parameter| &mut parameter.values);
            let arrays = values.chain(self.state.moments.iter_mut().flatten());
            checkpoint::read(path.as_ref(), &identity, arrays)
        })?;
        Ok(())
    }

    /// Removes a checkpoint, if there is one, and what a killed run left of the next.
    pub fn remove_checkpoint(path: impl AsRef<Path>) -> Result<()> {
        checkpoint::remove(path.as_ref())
    }

    fn identity(&self) -> checkpoint::Identity {
        let data = json!({"data": self.training.digest(), "held-out data": self.held_out.digest()});
        let parts = [self.network.identity(), data, json!(self.settings)];
        let fields = parts.iter().filter_map(serde_json::Value::as_object).flatten();
        fields.map(|(name, value)| (name.replace('_', " "), value.to_string())).collect()
    }

    fn step_examples(&self) -> usize {
        self.settings.batch_size.saturating_mul(self.settings.accumulation)
    }

    fn owes_evaluation(&self) -> bool {
        let done = self.steps_done();
        let is_due = done.is_multiple_of(self.epoch_steps())
            || done == self.total_steps()
            || self.settings.evaluate_every.is_some_and(|every| done.is_multiple_of(every));
        let is_made = self.history.evaluation.last().is_some_and(|point| point.step == done);
        is_due && !is_made && !self.held_out.examples().is_empty()
    }

    fn record_evaluation(&mut self) -> Result<Event> {
        let point = measured(self.steps_done(), self.evaluate()?)?;
        self.history.evaluation.push(point);
        Ok(Event::Evaluation(point))
    }

    fn step(&mut self) -> Result<Event> {
        let (done, size, all) = (self.steps_done(), self.step_examples(), self.training.examples());
        let (epoch, within) = (done / self.epoch_steps(), done % self.epoch_steps());
        let rate = self.settings.rate(done, self.total_steps());
        self.order.take_if(|(known, _)| *known != epoch);
        let (_, order) = self.order.get_or_insert_with(|| {
            let mut order: Vec<_> = (0..all.len()).collect();
            if let Some(seed) = self.settings.seed {
                order.sort_by_cached_key(|index| noise(seed, "order", epoch * all.len() + index));
            }
            (epoch, order)
        });
        let examples: Vec<&Example> =
            order[within * size..].iter().take(size).map(|&index| &all[index]).collect();

        let score =
            self.network.add_gradients(&examples, self.settings.batch_size, &mut self.state.gradients);
        let (step, gradient_norm) = (done + 1, optimizer::length(self.network.kit(), &self.state.gradients));
        let Some(point) = measured(step, score).ok().filter(|_| gradient_norm.is_finite()) else {
            self.state.gradients.iter_mut().for_each(|gradient| gradient.fill(0.0));
            return Err(Error::Diverged { step });
        };
        let clip = self.settings.clip;
        let factor = if clip > 0.0 { (clip / (gradient_norm + 1e-6)).min(1.0) } else { 1.0 };
        let update = Update { step, rate, factor };
        self.network.change(|kit, parameters| self.state.update(kit, parameters, &self.settings, update));
        self.history.training.push(point);
        Ok(Event::Step {
            point,
            tokens: examples.iter().map(|example| example.rows()).sum(),
            rate,
            gradient_norm,
        })
    }
}

fn measured(step: usize, score: Score) -> Result<Point> {
    let point = Point { step, loss: score.loss(), accuracy: score.accuracy() };
    if point.loss.is_finite() { Ok(point) } else { Err(Error::Diverged { step }) }
}
