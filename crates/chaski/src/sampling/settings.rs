//! The settings of sampling, and their ranges.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{LogitProcessor, SamplingError};

/// How tokens are chosen. The stages run in the order of the fields; the defaults are llama.cpp's.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// Added to these tokens' logits. Negative infinity rules a token out.
    pub logit_bias: Vec<(u32, f32)>,
    /// Divides the positive logits of recent tokens, and multiplies the negative ones. 1 is off.
    pub repetition_penalty: f32,
    /// Taken from a recent token's logit for each time that it occurs.
    pub frequency_penalty: f32,
    /// Taken from a recent token's logit once.
    pub presence_penalty: f32,
    /// How many tokens are recent. `usize::MAX` is all of them.
    pub penalty_last_n: usize,
    /// Whether the frequency and presence penalties count the prompt, as llama.cpp's do and
    /// OpenAI's do not. The repetition penalty always does.
    pub penalize_prompt: bool,
    /// The penalty on continuing a repeated run of tokens.
    pub dry: Dry,
    /// The caller's own stages.
    pub processors: Vec<Arc<dyn LogitProcessor>>,
    /// Keeps this many of the likeliest tokens. 0 is off.
    pub top_k: usize,
    /// Cuts the tail once this share of the sorted probabilities' curvature has passed. 1 is off.
    pub tail_free: f32,
    /// Keeps this mass of the tokens whose surprise is nearest the entropy. 1 is off.
    pub typical_p: f32,
    /// Keeps this mass of the likeliest tokens. 1 is off.
    pub top_p: f32,
    /// Keeps the tokens that are at least this share as likely as the best. 0 is off.
    pub min_p: f32,
    /// For completing code: keeps only the likely texts, and ends the sample if there is none or an
    /// end is plausible.
    pub infill: bool,
    /// Divides the logits. 0 takes the best token.
    pub temperature: f32,
    /// Applies the temperature before the filters, as transformers, TGI and OpenAI do.
    pub temperature_first: bool,
    /// Keys the noise. Without one, each sampler picks its own.
    pub seed: Option<u64>,
    /// Reports the chosen token's log-probability, and this many of the likeliest tokens with theirs.
    pub logprobs: Option<usize>,
    /// Reports up to this many of the tokens that passed the filters.
    pub candidates: usize,
}

/// "Don't repeat yourself": a token that would continue a run of `n` tokens seen before loses
/// `multiplier * base ^ (n - allowed_length)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dry {
    /// The penalty at the allowed length. 0 is off.
    pub multiplier: f32,
    /// Its growth for each further token.
    pub base: f32,
    /// The shortest run whose continuation is penalised.
    pub allowed_length: usize,
    /// How many of the last tokens are searched. `usize::MAX` is all of them.
    pub last_n: usize,
    /// Texts that no run reaches back across. Tokens that hold one are not penalised.
    pub breakers: Vec<String>,
}

impl Default for Dry {
    fn default() -> Self {
        let breakers = ["\n", ":", "\"", "*"].map(String::from).into();
        Self { multiplier: 0.0, base: 1.75, allowed_length: 2, last_n: 64, breakers }
    }
}

impl Dry {
    /// The most breakers.
    pub const MAX_BREAKERS: usize = 256;
    /// The longest breaker, in bytes.
    pub const MAX_BREAKER_BYTES: usize = 256;
}

impl Default for Sampling {
    fn default() -> Self {
        Self { top_k: 40, top_p: 0.95, min_p: 0.05, temperature: 0.8, ..Self::neutral() }
    }
}

impl Sampling {
    /// Draws from the model's own distribution: temperature 1, with every other stage off.
    pub fn neutral() -> Self {
        Self {
            logit_bias: Vec::new(),
            repetition_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            penalty_last_n: 64,
            penalize_prompt: true,
            dry: Dry::default(),
            processors: Vec::new(),
            top_k: 0,
            tail_free: 1.0,
            typical_p: 1.0,
            top_p: 1.0,
            min_p: 0.0,
            infill: false,
            temperature: 1.0,
            temperature_first: false,
            seed: None,
            logprobs: None,
            candidates: 0,
        }
    }

    /// Always takes the likeliest token.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::neutral() }
    }

    /// Checks every setting's range, for a vocabulary of this size.
    pub fn validate(&self, vocabulary: usize) -> Result<(), SamplingError> {
        const SHARE: (RangeInclusive<f32>, &str) = (0.0..=1.0, "from 0 to 1");
        const FINITE: (RangeInclusive<f32>, &str) = (f32::MIN..=f32::MAX, "a finite number");
        const NOT_NEGATIVE: (RangeInclusive<f32>, &str) = (0.0..=f32::MAX, "0 or more");
        let numbers = [
            ("temperature", self.temperature, NOT_NEGATIVE),
            ("top_p", self.top_p, SHARE),
            ("min_p", self.min_p, SHARE),
            ("typical_p", self.typical_p, SHARE),
            ("tail_free", self.tail_free, SHARE),
            ("repetition_penalty", self.repetition_penalty, (f32::MIN_POSITIVE..=f32::MAX, "above 0")),
            ("frequency_penalty", self.frequency_penalty, FINITE),
            ("presence_penalty", self.presence_penalty, FINITE),
            ("dry.multiplier", self.dry.multiplier, NOT_NEGATIVE),
            ("dry.base", self.dry.base, (1.0..=f32::MAX, "1 or more")),
        ];
        for (name, value, (range, allowed)) in numbers {
            require(range.contains(&value), name, allowed, value)?;
        }
        let breakers = &self.dry.breakers;
        let longest = breakers.iter().map(String::len).max().unwrap_or(0);
        for (value, most, unit) in
            [(breakers.len(), Dry::MAX_BREAKERS, "texts"), (longest, Dry::MAX_BREAKER_BYTES, "bytes each")]
        {
            require(value <= most, "dry.breakers", format_args!("at most {most} {unit}"), value)?;
        }
        for &(token, bias) in &self.logit_bias {
            require(bias < f32::INFINITY, "logit_bias", "finite or negative infinity", bias)?;
            if token as usize >= vocabulary {
                return Err(SamplingError::UnknownToken { token, vocabulary });
            }
        }
        Ok(())
    }

    /// Whether the best token is always taken.
    pub fn is_greedy(&self) -> bool {
        // Colder than this, the reciprocal overflows before the noise could matter.
        self.temperature < 1e-6
    }

    /// How many of a row's best logits give the same sample as the whole row, if some count does.
    ///
    /// Stages that only lower logits can push no more of the best out of the running than they touch.
    pub fn logits_needed(&self) -> Option<usize> {
        let only_lowers = self.repetition_penalty >= 1.0
            && self.frequency_penalty >= 0.0
            && self.presence_penalty >= 0.0
            && self.logit_bias.iter().all(|&(_, bias)| bias <= 0.0)
            && self.processors.is_empty();
        let kept = if self.is_greedy() { 1 } else { self.top_k };
        let repeats = if self.penalizes_repeats() { self.penalty_last_n } else { 0 };
        let runs = if self.dry.multiplier != 0.0 { self.dry.last_n } else { 0 };
        let count = kept.checked_add(self.logit_bias.len())?.checked_add(repeats.max(runs))?;
        (only_lowers && kept > 0 && self.logprobs.is_none() && !self.infill).then_some(count)
    }

    pub(super) fn penalizes_repeats(&self) -> bool {
        self.repetition_penalty != 1.0 || self.frequency_penalty != 0.0 || self.presence_penalty != 0.0
    }

    pub(super) fn adjusts_logits(&self) -> bool {
        self.penalizes_repeats()
            || self.dry.multiplier != 0.0
            || !self.logit_bias.is_empty()
            || !self.processors.is_empty()
    }
}

fn require(
    holds: bool,
    name: &'static str,
    allowed: impl Display,
    value: impl Display,
) -> Result<(), SamplingError> {
    let error = || SamplingError::Setting { name, allowed: allowed.to_string(), value: value.to_string() };
    holds.then_some(()).ok_or_else(error)
}
