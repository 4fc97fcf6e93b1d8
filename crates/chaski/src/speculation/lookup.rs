//! Guesses that a text goes on as it did before: in the prompt, the reply or the caller's last replies.

use std::collections::HashMap;

use super::suffixes::{BREAK, Suffixes};
use super::{Draft, Drafter, Guess};

/// A caller's replies are cut to half of this many tokens when they pass it.
const REMEMBERED: usize = 1 << 14;
/// The most callers whose replies are kept.
const CALLERS: usize = 32;

/// A match of `n` tokens weighs `n` to this power.
const GROWTH: f32 = 1.7;
/// The weight of the next token being something new.
const NOVELTY: f32 = 7.0;
/// What each further place adds, as a share of its weight, to a token that a better one names.
const SECONDING: f32 = 0.3;
/// After this many tokens, a match is taken to be a copy.
const COPYING: usize = 4;
/// A copy that broke off is likely to resume within this many tokens of its source.
const NEARBY: usize = 16;
/// How many times more such a place weighs.
const RESUMING: f32 = 4.0;

#[derive(Default)]
pub(super) struct Lookup {
    samples: HashMap<u64, Sample>,
    /// The least recently heard first.
    replies: Vec<(String, Suffixes)>,
}

#[derive(Default)]
struct Sample {
    /// An encoder's input, if any, and then the sample's tokens.
    text: Suffixes,
    /// How many of the sample's tokens that holds.
    read: usize,
    /// The place after what was last copied.
    source: Option<usize>,
}

/// A place's say in what comes next.
#[derive(Clone, Copy)]
struct Vote {
    token: u32,
    weight: f32,
    /// The place, if it is in the sample's own text and is being copied.
    copied: Option<usize>,
}

impl Sample {
    fn votes(&self, replies: Option<&Suffixes>, text: &[u32]) -> Vec<Vote> {
        let nearby = self.source.map_or(0..0, |place| place..self.text.tokens().len().min(place + NEARBY));
        let mut votes = Vec::new();
        for (index, own) in [(&self.text, true)].into_iter().chain(replies.map(|replies| (replies, false))) {
            let nearby = if own { nearby.clone() } else { 0..0 };
            let mut places: Vec<_> = index.places(text).chain(nearby.clone()).collect();
            places.sort_unstable();
            places.dedup();
            for place in places.into_iter().rev() {
                let (token, matched) = (index.tokens()[place], index.matched(place, text));
                if matched > 0 && token != BREAK {
                    let weight =
                        (matched as f32).powf(GROWTH) * if nearby.contains(&place) { RESUMING } else { 1.0 };
                    votes.push(Vote { token, weight, copied: (own && matched >= COPYING).then_some(place) });
                }
            }
        }
        // Stable, so that the latest of equal places comes first.
        votes.sort_by(|left, right| right.weight.total_cmp(&left.weight));
        votes
    }

    /// Takes in the tokens written since the last draft, and notes what they copy.
    fn read(&mut self, written: &[u32]) {
        let followed = self.read.max(written.len().saturating_sub(2 * NEARBY));
        self.text.extend(&written[self.read..followed]);
        for len in followed..written.len() {
            let right = self.votes(None, &written[..len]).into_iter().find(|vote| vote.token == written[len]);
            self.source = right.and_then(|vote| vote.copied).map(|place| place + 1).or(self.source);
            self.text.extend(&written[len..=len]);
        }
        self.read = written.len();
    }
}

/// The token with the most weight, and its share.
fn elect(votes: &[Vote], mut allows: impl FnMut(u32) -> bool) -> Option<Guess> {
    let mut tally: Vec<(u32, f32)> = Vec::new();
    for vote in votes {
        match tally.iter_mut().find(|(token, _)| *token == vote.token) {
            Some((_, weight)) => *weight += SECONDING * vote.weight,
            None => tally.push((vote.token, vote.weight)),
        }
    }
    tally.sort_by(|left, right| right.1.total_cmp(&left.1));
    let allowed = &tally[tally.iter().take(4).position(|&(token, _)| allows(token))?..];
    let total = NOVELTY + allowed.iter().map(|(_, weight)| weight).sum::<f32>();
    Some(Guess { token: allowed[0].0, confidence: allowed[0].1 / total })
}

impl Drafter for Lookup {
    fn guess(&mut self, draft: &mut Draft<'_>) -> Option<Guess> {
        let sample = self.samples.entry(draft.sample()).or_insert_with(|| {
            let mut sample = Sample::default();
            sample.text.extend(&[&draft.scope.encoder[..], &[BREAK]].concat());
            sample
        });
        sample.read(&draft.tokens()[..draft.written()]);
        let replies = self.replies.iter().find(|(caller, _)| caller == draft.caller());
        let votes = sample.votes(replies.map(|(_, replies)| replies), draft.tokens());
        elect(&votes, |token| draft.allows(token))
    }

    fn end(&mut self, sample: u64, caller: &str, reply: &[u32]) {
        self.samples.remove(&sample);
        let known = self.replies.iter().position(|(other, _)| other == caller);
        let mut replies = known.map_or_else(Suffixes::default, |index| self.replies.remove(index).1);
        let latest = |tokens: &[u32]| tokens[tokens.len().saturating_sub(REMEMBERED / 2)..].to_vec();
        if replies.tokens().len() > REMEMBERED {
            let kept = latest(std::mem::take(&mut replies).tokens());
            replies.extend(&kept);
        }
        replies.extend(&latest(reply));
        replies.extend(&[BREAK]);
        self.replies.push((caller.to_owned(), replies));
        if self.replies.len() > CALLERS {
            self.replies.remove(0);
        }
    }

    fn clear(&mut self) {
        self.replies.clear();
    }
}
