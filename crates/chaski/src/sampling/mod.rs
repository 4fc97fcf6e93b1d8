//! From logits to a token.
//!
//! A [`Sampler`] holds no state: its choice is a function of the logits, the history and the
//! position, so a step can be repeated, drafted or resumed with the same result.

mod dry;
mod error;
mod filters;
mod guess;
mod infill;
mod noise;
mod penalties;
mod row;
mod settings;
mod survivors;

use std::cell::Cell;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use chaski_text::Tokenizer;

pub use self::error::SamplingError;
use self::noise::Noise;
use self::row::{Entry, Row};
pub use self::settings::{Dry, Sampling};
use self::survivors::Survivors;

/// The tokens that a [`Sampler`] chooses among.
pub trait Vocabulary: Send + Sync {
    /// One more than the highest id. Logits past it are padding, and are never chosen.
    fn size(&self) -> usize;
    /// The bytes that a token stands for, in which [`Dry::breakers`] are looked for.
    fn bytes(&self, token: u32) -> &[u8];
    /// The tokens that end a text, which only [`Sampling::infill`] asks for.
    fn ends(&self) -> &[u32] {
        &[]
    }
}

impl Vocabulary for Tokenizer {
    fn size(&self) -> usize {
        self.vocab_size()
    }

    fn bytes(&self, token: u32) -> &[u8] {
        self.token_bytes(token)
    }

    fn ends(&self) -> &[u32] {
        self.end_tokens()
    }
}

/// A sampling stage of the caller's own, run after the penalties and before the mask and filters.
///
/// It sees only the model's own logits, never a drafter's. All of a request's samples share it, so
/// its effect should depend only on its arguments.
pub trait LogitProcessor: Send + Sync + fmt::Debug {
    /// Changes `logits`, which are indexed by token. Negative infinity rules a token out.
    fn process(&self, logits: &mut [f32], draw: &Draw<'_>);
}

/// Where in a sequence a token is being chosen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Draw<'a> {
    /// The prompt and the tokens generated so far.
    pub history: &'a [u32],
    /// How many of the first tokens of `history` are the prompt.
    pub prompt_len: usize,
    /// Keys the noise. It must keep growing if a context shift shortens `history`.
    pub position: usize,
    /// Token `t` is allowed if bit `t % 32` of word `t / 32` is set. Tokens past the end are not.
    pub mask: Option<&'a [u32]>,
}

impl<'a> Draw<'a> {
    /// The draw of the token that follows `history`, with no mask.
    pub fn after(history: &'a [u32], prompt_len: usize) -> Self {
        Self { history, prompt_len, position: history.len(), mask: None }
    }
}

/// A token with its logit and its share of some distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The token's id.
    pub token: u32,
    /// Its logit.
    pub logit: f32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
}

impl Candidate {
    /// Its probability.
    pub fn probability(&self) -> f32 {
        self.logprob.exp()
    }
}

/// A token and what was asked about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The token's id.
    pub token: u32,
    /// The model's own logit for it.
    pub logit: f32,
    /// Its log-probability by the model's own logits, if [`Sampling::logprobs`] is set.
    pub logprob: Option<f32>,
    /// The [`Sampling::logprobs`] likeliest tokens by the model's own logits, best first.
    pub top: Vec<Candidate>,
    /// The first [`Sampling::candidates`] of the tokens that passed the filters, best first, with
    /// their adjusted logits and the probabilities that they were drawn with.
    pub candidates: Vec<Candidate>,
}

impl Sample {
    /// Describes a token that is already known, such as a prompt's, with the `top` likeliest others.
    pub fn score(logits: &[f32], token: u32, top: usize) -> Result<Self, SamplingError> {
        if token as usize >= logits.len() {
            return Err(SamplingError::UnknownToken { token, vocabulary: logits.len() });
        }
        Scratch::with(|scratch| {
            let row = Row::scan(logits, &mut scratch.raw_maxima)?;
            Ok(Self::describe(&row, token, Some(top), &mut scratch.entries))
        })
    }

    fn describe(row: &Row<'_>, token: u32, logprobs: Option<usize>, entries: &mut Vec<Entry>) -> Self {
        let logit = row.logits[token as usize];
        let mut sample = Self { token, logit, logprob: None, top: Vec::new(), candidates: Vec::new() };
        if let Some(count) = logprobs {
            let log_mass = row.mass_above(f32::NEG_INFINITY, 1.0).ln();
            let logprob = |logit: f32| (f64::from(logit) - f64::from(row.max) - log_mass) as f32;
            row.top(count, entries);
            sample.logprob = Some(logprob(logit));
            sample.top = entries.iter().map(|entry| entry.with_logprob(logprob(entry.logit))).collect();
        }
        sample
    }
}

/// Chooses tokens by validated [`Sampling`] settings. Clones are cheap and share the seed.
#[derive(Clone)]
pub struct Sampler {
    settings: Arc<Sampling>,
    vocabulary: Arc<dyn Vocabulary>,
    seed: u64,
    sample_index: u64,
}

impl Sampler {
    /// Checks `settings`, and picks a seed if they have none.
    pub fn new(settings: Sampling, vocabulary: Arc<dyn Vocabulary>) -> Result<Self, SamplingError> {
        settings.validate(vocabulary.size())?;
        let seed = settings.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Ok(Self { settings: Arc::new(settings), vocabulary, seed, sample_index: 0 })
    }

    /// The sampler for one of a request's several samples, each of which has noise of its own.
    #[must_use]
    pub fn for_sample(&self, index: usize) -> Self {
        Self { sample_index: index as u64, ..self.clone() }
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Sampling {
        &self.settings
    }

    /// The seed in use, which repeats this sampler's choices.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Chooses the next token. NaN or positive infinity anywhere in `logits` is an error.
    pub fn sample(&self, logits: &[f32], draw: &Draw<'_>) -> Result<Sample, SamplingError> {
        Scratch::with(|scratch| {
            let raw = Row::scan(logits, &mut scratch.raw_maxima)?;
            let real = &logits[..logits.len().min(self.vocabulary.size())];
            let row = if self.settings.adjusts_logits() || draw.mask.is_some() {
                real.clone_into(&mut scratch.adjusted);
                self.adjust(&mut scratch.adjusted, draw, &self.settings.processors, &mut scratch.counts);
                Row::scan(&scratch.adjusted, &mut scratch.maxima)?
            } else {
                raw.prefix(real.len(), &mut scratch.maxima)
            };
            if row.max == f32::NEG_INFINITY {
                return Err(SamplingError::NoToken);
            }
            let mut survivors = Survivors::filter(row, &self.settings, &mut scratch.entries);
            if self.settings.infill {
                survivors.infill(&*self.vocabulary);
            }
            let token = survivors.draw(Noise::new(self.seed, self.sample_index, draw.position as u64));
            let candidates = survivors.candidates(self.settings.candidates);
            let sample = Sample::describe(&raw, token, self.settings.logprobs, &mut scratch.entries);
            Ok(Sample { candidates, ..sample })
        })
    }

    fn adjust(
        &self,
        logits: &mut [f32],
        draw: &Draw<'_>,
        processors: &[Arc<dyn LogitProcessor>],
        counts: &mut penalties::Counts,
    ) {
        penalties::add_bias(logits, &self.settings.logit_bias);
        penalties::penalize_repeats(logits, &self.settings, draw, counts);
        dry::penalize(logits, &self.settings.dry, draw.history, &*self.vocabulary, counts);
        for processor in processors {
            processor.process(logits, draw);
        }
        if let Some(mask) = draw.mask {
            penalties::apply_mask(logits, mask);
        }
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Sampler").field("settings", &self.settings))
            .field("seed", &self.seed)
            .field("sample_index", &self.sample_index)
            .finish_non_exhaustive()
    }
}

/// Buffers kept by each thread, so that a token allocates nothing and a sequence holds nothing.
#[derive(Default)]
struct Scratch {
    raw_maxima: Vec<f32>,
    adjusted: Vec<f32>,
    maxima: Vec<f32>,
    entries: Vec<Entry>,
    counts: penalties::Counts,
}

impl Scratch {
    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());
        // Taken rather than borrowed, as a processor may itself sample, or panic.
        let mut scratch = SCRATCH.take();
        let result = work(&mut scratch);
        SCRATCH.set(scratch);
        result
    }
}
