//! The penalty on tokens that would continue a run seen before.

use std::mem;

use super::penalties::{Counts, change};
use super::{Dry, Vocabulary};

pub(super) fn penalize(
    logits: &mut [f32],
    dry: &Dry,
    history: &[u32],
    vocabulary: &dyn Vocabulary,
    counts: &mut Counts,
) {
    if dry.multiplier == 0.0 {
        return;
    }
    let recent = &history[history.len().saturating_sub(dry.last_n)..];
    let mut matches = mem::take(&mut counts.by_position);
    match_suffixes(recent, &mut matches);
    let longest = matches.iter().copied().max().unwrap_or(0);
    let unbroken =
        (0..longest).take_while(|back| !ends_breaker(dry, &recent[..recent.len() - back], vocabulary));
    let limit = unbroken.count();
    let continuations = (1..recent.len())
        .map(|back| (recent[recent.len() - back], matches[back].min(limit)))
        .filter(|&(_, run)| run >= dry.allowed_length.max(1))
        .map(|(token, run)| (token, run as u32));
    counts.tally(logits.len(), continuations, u32::max, |token, run| {
        if !ends_breaker(dry, &[token as u32], vocabulary) {
            let growth = f64::from(dry.base).powf((run as usize - dry.allowed_length) as f64);
            change(&mut logits[token], |logit| logit - f64::from(dry.multiplier) * growth);
        }
    });
    counts.by_position = matches;
}

/// Sets `matches[back]` to the length of the common suffix of `tokens` and of `tokens` without its
/// last `back`, in linear time (the Z algorithm, backwards). `matches[0]` is 0.
fn match_suffixes(tokens: &[u32], matches: &mut Vec<usize>) {
    let from_end = |back: usize| tokens[tokens.len() - 1 - back];
    matches.clear();
    matches.resize(tokens.len(), 0);
    let mut furthest = 0..0;
    for back in 1..tokens.len() {
        let known = furthest.contains(&back).then(|| matches[back - furthest.start].min(furthest.end - back));
        let mut length = known.unwrap_or(0);
        while back + length < tokens.len() && from_end(length) == from_end(back + length) {
            length += 1;
        }
        matches[back] = length;
        if back + length > furthest.end {
            furthest = back..back + length;
        }
    }
}

/// Whether a breaker ends within the text of the last of `tokens`. It may begin in earlier ones.
fn ends_breaker(dry: &Dry, tokens: &[u32], vocabulary: &dyn Vocabulary) -> bool {
    let backwards = || tokens.iter().rev().flat_map(|&token| vocabulary.bytes(token).iter().rev());
    let last = tokens.last().map_or(&[][..], |&token| vocabulary.bytes(token));
    dry.breakers.iter().map(String::as_bytes).any(|breaker| {
        let mut ends = last.iter().rev().enumerate().filter(|&(_, byte)| Some(byte) == breaker.last());
        ends.any(|(after, _)| backwards().skip(after).take(breaker.len()).eq(breaker.iter().rev()))
    })
}
