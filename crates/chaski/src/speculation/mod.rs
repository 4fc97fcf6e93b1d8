//! Several tokens a pass: guesses run beside a stream's last token, and the right ones are kept.
//!
//! A guess only decides which rows a pass carries. Every token is still chosen by the sampler, from
//! the model's own logits and noise that depends on the position alone, so no drafter can change
//! a result.

mod allot;
mod controller;
mod costs;
mod draft;
mod draft_model;
mod forced;
mod head;
mod lookup;
mod suffixes;
mod trust;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::controller::Controller;
pub use self::draft::Draft;
pub(crate) use self::draft::Record;
use crate::Model;

/// A source of guesses. Each worker has its own, and asks it for one token at a time.
pub trait Drafter: Send {
    /// The token that follows [`Draft::tokens`], which may end with other drafters' guesses.
    fn guess(&mut self, draft: &mut Draft<'_>) -> Option<Guess>;

    /// A [`Draft::sample`] is over, and this is what it wrote for its caller.
    fn end(&mut self, _sample: u64, _caller: &str, _reply: &[u32]) {}

    /// Drops what it has kept of the samples that are over.
    fn clear(&mut self) {}
}

/// A token that may come next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    /// Its id.
    pub token: u32,
    /// About how likely it is to be right, from 0 to 1. The engine learns how far to believe this.
    pub confidence: f32,
}

/// Makes a worker's drafter.
pub type NewDrafter = Arc<dyn Fn() -> Box<dyn Drafter> + Send + Sync>;

/// Which drafters an engine asks. None of them changes a result.
#[derive(Clone)]
pub struct Speculation {
    /// Ask a request's grammar, look in its text and its caller's recent replies, and run the
    /// model's prediction head if it has one. On by default.
    pub built_in: bool,
    /// A smaller model with the same vocabulary.
    pub draft_model: Option<Model>,
    /// Drafters of your own.
    pub drafters: Vec<NewDrafter>,
    /// Run up to this many guesses for each stream whatever they cost, to measure or test a
    /// drafter. By default each step gets as many as pay.
    pub fixed_length: Option<usize>,
}

impl Default for Speculation {
    fn default() -> Self {
        Self { built_in: true, ..Self::off() }
    }
}

impl Speculation {
    /// No drafters.
    pub fn off() -> Self {
        Self { built_in: false, draft_model: None, drafters: Vec::new(), fixed_length: None }
    }
}

impl fmt::Debug for Speculation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Speculation").field("built_in", &self.built_in))
            .field("draft_model", &self.draft_model)
            .field("drafters", &self.drafters.len())
            .field("fixed_length", &self.fixed_length)
            .finish()
    }
}
