//! What a request gives back.

use std::time::Duration;

use crate::sampling::{Candidate, Sample};

/// One item of a [`Stream`](crate::Stream).
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The scores of the prompt's tokens from the second on. It comes first, if it was asked for.
    Prompt(Vec<Logprobs>),
    /// A new token.
    Token(Token),
    /// A sample has ended.
    Finish(Finish),
}

/// A generated token.
#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    /// Which of the request's samples it belongs to.
    pub sample: usize,
    /// Its id.
    pub id: u32,
    /// The text that became certain with it: whole characters, and no part of a stop string.
    pub text: String,
    /// How many tokens the sample has, with this one.
    pub count: usize,
    /// Whether it ends the sample.
    pub last: bool,
    /// Present if [`Request::logprobs`](crate::Request::logprobs) is.
    pub logprobs: Option<Logprobs>,
    /// What it was drawn from, if [`Sampling::candidates`](crate::Sampling::candidates) asks and no
    /// constraint forced it.
    pub candidates: Vec<Candidate>,
}

/// How likely the model found a token, before any penalty, filter or temperature.
#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    /// The token's logit.
    pub logit: f32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// The likeliest tokens with their log-probabilities, best first.
    pub top: Vec<(u32, f32)>,
}

impl Logprobs {
    pub(super) fn of(sample: &Sample) -> Option<Self> {
        let top = sample.top.iter().map(|other| (other.token, other.logprob));
        sample.logprob.map(|logprob| Self { logit: sample.logit, logprob, top: top.collect() })
    }
}

/// How a sample ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Finish {
    /// Which of the request's samples.
    pub sample: usize,
    /// Why.
    pub reason: FinishReason,
    /// Its token counts.
    pub usage: Usage,
    /// Where its time went.
    pub timings: Timings,
    /// The seed that repeats it.
    pub seed: u64,
}

/// Why a sample ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FinishReason {
    /// The model wrote an end token, or the constraint allows nothing more.
    End,
    /// It wrote this one of the request's stop tokens.
    StopToken(u32),
    /// It wrote this one of the request's stop strings.
    StopString(String),
    /// It reached the request's limit, or filled the context.
    Length,
}

/// A sample's token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// In the prompt as it ran.
    pub prompt_tokens: usize,
    /// How many of those came from the cache.
    pub cached_tokens: usize,
    /// New ones, an end token included.
    pub generated_tokens: usize,
    /// Cut from the prompt before it ran.
    pub truncated_tokens: usize,
    /// Forgotten in context shifts.
    pub shifted_tokens: usize,
}

/// Wall-clock times, one after another, and how much guessing helped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timings {
    /// From submitting to the first step.
    pub queued: Duration,
    /// From there to the first token.
    pub prompt: Duration,
    /// From the first token to the last.
    pub generation: Duration,
    /// Guessed tokens that went through the model.
    pub drafted_tokens: usize,
    /// How many of those were right.
    pub accepted_tokens: usize,
}

/// A whole sample.
#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    /// Its tokens' texts, joined.
    pub text: String,
    /// Its tokens.
    pub tokens: Vec<Token>,
    /// See [`Event::Prompt`]. Empty unless asked for.
    pub prompt_logprobs: Vec<Logprobs>,
    /// How it ended.
    pub finish: Finish,
}
