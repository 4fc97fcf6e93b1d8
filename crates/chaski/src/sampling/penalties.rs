//! Changes to single tokens' logits: bias, penalties on repeats, and a grammar's mask.

use std::mem;

use super::{Draw, Sampling};

/// Room for counting over the history.
#[derive(Default)]
pub(super) struct Counts {
    /// A number for each token, all zero between uses.
    by_token: Vec<u32>,
    pub by_position: Vec<usize>,
}

impl Counts {
    /// Folds each token's `values` into one with `merge`, and calls `each` once a token with it.
    /// Values are above zero. Tokens from `vocabulary` on are passed over.
    pub fn tally(
        &mut self,
        vocabulary: usize,
        values: impl Iterator<Item = (u32, u32)> + Clone,
        merge: impl Fn(u32, u32) -> u32,
        mut each: impl FnMut(usize, u32),
    ) {
        self.by_token.resize(vocabulary, 0);
        let values = values.map(|(token, value)| (token as usize, value)).filter(|pair| pair.0 < vocabulary);
        for (token, value) in values.clone() {
            self.by_token[token] = merge(self.by_token[token], value);
        }
        for (token, _) in values {
            match mem::take(&mut self.by_token[token]) {
                0 => {}
                value => each(token, value),
            }
        }
    }
}

/// Changes a logit that is not ruled out, keeping it finite however large the change.
pub(super) fn change(logit: &mut f32, to: impl FnOnce(f64) -> f64) {
    if logit.is_finite() {
        *logit = (to(f64::from(*logit)) as f32).clamp(f32::MIN, f32::MAX);
    }
}

pub(super) fn add_bias(logits: &mut [f32], biases: &[(u32, f32)]) {
    for &(token, bias) in biases {
        match logits.get_mut(token as usize) {
            Some(logit) if bias == f32::NEG_INFINITY => *logit = bias,
            Some(logit) => change(logit, |logit| logit + f64::from(bias)),
            None => {}
        }
    }
}

pub(super) fn penalize_repeats(
    logits: &mut [f32],
    settings: &Sampling,
    draw: &Draw<'_>,
    counts: &mut Counts,
) {
    if !settings.penalizes_repeats() {
        return;
    }
    let recent = draw.history.len().saturating_sub(settings.penalty_last_n);
    let counted = if settings.penalize_prompt { recent } else { recent.max(draw.prompt_len) };
    let from = |start| draw.history.iter().skip(start).map(|&token| (token, 1));
    let [repetition, frequency, presence] =
        [settings.repetition_penalty, settings.frequency_penalty, settings.presence_penalty].map(f64::from);
    counts.tally(logits.len(), from(recent), u32::max, |token, _| {
        change(&mut logits[token], |logit| if logit > 0.0 { logit / repetition } else { logit * repetition });
    });
    counts.tally(logits.len(), from(counted), u32::saturating_add, |token, count| {
        change(&mut logits[token], |logit| logit - f64::from(count) * frequency - presence);
    });
}

pub(super) fn apply_mask(logits: &mut [f32], mask: &[u32]) {
    const BITS: [u32; 32] = {
        let mut bits = [1; 32];
        let mut index = 1;
        while index < 32 {
            bits[index] <<= index;
            index += 1;
        }
        bits
    };
    for (logits, &word) in logits.chunks_mut(32).zip(mask.iter().chain(std::iter::repeat(&0))) {
        if word != u32::MAX {
            // A table of bits vectorises where a shift by the index does not.
            for (logit, bit) in logits.iter_mut().zip(&BITS) {
                *logit = if word & bit == 0 { f32::NEG_INFINITY } else { *logit };
            }
        }
    }
}
