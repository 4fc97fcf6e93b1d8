//! Examples, and the files that they come from.

mod chat;
mod reader;
mod record;

use std::ops::Range;

use xxhash_rust::xxh3::Xxh3;

pub use self::reader::DataReader;
use crate::error::require;
use crate::{Result, noise};

/// A sequence of tokens, some of which the model should learn to predict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    /// Up to the last one that is scored.
    tokens: Vec<u32>,
    is_scored: Vec<bool>,
}

impl Example {
    /// Scores the tokens with these indexes. The first has nothing to be predicted from, so it never is.
    pub fn new(mut tokens: Vec<u32>, scored: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let mut is_scored = vec![false; tokens.len()];
        for range in scored {
            require!(
                range.end <= tokens.len(),
                "{range:?} lies outside an example of {} tokens",
                tokens.len()
            );
            range.filter(|&index| index > 0).for_each(|index| is_scored[index] = true);
        }
        let len = is_scored.iter().rposition(|&is_scored| is_scored).map_or(0, |last| last + 1);
        require!(len > 0, "there is no token to predict");
        tokens.truncate(len);
        is_scored.truncate(len);
        Ok(Self { tokens, is_scored })
    }

    /// Its tokens, up to the last one that is scored.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The indexes of the tokens that are scored, ascending.
    pub fn scored(&self) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(|&index| self.is_scored[index])
    }

    /// The tokens that run. The last is only predicted.
    pub(crate) fn rows(&self) -> usize {
        self.tokens.len() - 1
    }
}

/// Examples in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dataset {
    examples: Vec<Example>,
    /// How many examples each record gave. A split keeps those of one record together.
    records: Vec<usize>,
}

impl FromIterator<Example> for Dataset {
    fn from_iter<I: IntoIterator<Item = Example>>(examples: I) -> Self {
        let examples: Vec<_> = examples.into_iter().collect();
        Self { records: vec![1; examples.len()], examples }
    }
}

impl Dataset {
    /// Its examples.
    pub fn examples(&self) -> &[Example] {
        &self.examples
    }

    /// How many tokens it has, scored or not.
    pub fn tokens(&self) -> usize {
        self.examples.iter().map(|example| example.tokens.len()).sum()
    }

    /// Sets a random `share` of its records aside, rounded to the nearest, and returns the rest and those.
    pub fn split(self, share: f32, seed: u64) -> Result<(Self, Self)> {
        require!(
            (0.0..1.0).contains(&share),
            "the share to hold out must be at least 0 and below 1, not {share}"
        );
        let count = self.records.len();
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_cached_key(|&record| noise(seed, "split", record));
        let mut is_held = vec![false; count];
        let held = ((count as f32 * share).round() as usize).min(count.saturating_sub(1));
        order[..held].iter().for_each(|&record| is_held[record] = true);
        let (mut parts, mut examples) = ([Self::default(), Self::default()], self.examples.into_iter());
        for (len, is_held) in self.records.into_iter().zip(is_held) {
            parts[usize::from(is_held)].push_record(examples.by_ref().take(len).collect());
        }
        Ok(parts.into())
    }

    fn push_record(&mut self, examples: Vec<Example>) {
        self.records.push(examples.len());
        self.examples.extend(examples);
    }

    pub(crate) fn digest(&self) -> u64 {
        let mut hash = Xxh3::new();
        for Example { tokens, is_scored } in &self.examples {
            hash.update(&(tokens.len() as u64).to_le_bytes());
            hash.update(bytemuck::cast_slice(tokens));
            hash.update(bytemuck::cast_slice(is_scored));
        }
        hash.digest()
    }
}
