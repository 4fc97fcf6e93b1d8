//! The tokens that pass the filters, and the draw among them.

use super::filters::{Shortlist, min_p_floor};
use super::noise::Noise;
use super::row::{BLOCK, Entry, Row};
use super::{Candidate, Sampling, Vocabulary};

pub(super) struct Survivors<'a> {
    row: Row<'a>,
    list: Shortlist<'a>,
    /// Set when the survivors may be too many to list, and `list` is unused.
    unlisted: Option<Unlisted>,
    /// The reciprocal of the temperature.
    coldness: f32,
}

/// What min-p and top-p ask of a token.
#[derive(Clone, Copy)]
struct Unlisted {
    floor: f32,
    /// The tokens that are better than a survivor weigh less than this together.
    nucleus_mass: Option<f64>,
}

impl<'a> Survivors<'a> {
    /// `row` must have a finite logit.
    pub fn filter(row: Row<'a>, settings: &Sampling, entries: &'a mut Vec<Entry>) -> Self {
        let &Sampling { top_k, tail_free, typical_p, top_p, min_p, .. } = settings;
        if settings.is_greedy() {
            entries.clear();
            entries.extend(row.entries_above(row.max.next_down()).take(1));
            return Self { row, list: Shortlist { entries, scale: 1.0 }, unlisted: None, coldness: 1.0 };
        }
        let coldness = settings.temperature.recip();
        let scale = if settings.temperature_first { coldness } else { 1.0 };
        let mut list = Shortlist { entries, scale };
        match ((1..row.logits.len()).contains(&top_k), tail_free < 1.0, typical_p < 1.0) {
            (false, false, false) => {
                let nucleus_mass =
                    (top_p < 1.0).then(|| f64::from(top_p) * row.mass_above(f32::NEG_INFINITY, scale));
                let unlisted = Some(Unlisted { floor: min_p_floor(row.max, min_p, scale), nucleus_mass });
                return Self { row, list, unlisted, coldness };
            }
            (false, false, true) => list.typical_of_row(&row, typical_p),
            (has_top_k, has_tail_free, has_typical) => {
                if has_top_k {
                    row.top(top_k, list.entries);
                    if has_tail_free {
                        list.tail_free(tail_free);
                    }
                } else {
                    list.tail_free_of_row(&row, tail_free);
                }
                if has_typical {
                    list.typical(typical_p);
                }
            }
        }
        if top_p < 1.0 {
            list.top_p(top_p);
        }
        list.keep_above(min_p_floor(list.entries[0].logit, min_p, scale));
        Self { row, list, unlisted: None, coldness }
    }

    pub fn draw(&self, noise: Noise) -> u32 {
        let Some(mut unlisted) = self.unlisted else {
            let mut race = Race::new(noise, self.coldness, self.list.entries[0]);
            self.list.entries[1..].iter().for_each(|&entry| race.enter(entry));
            return race.leader.token;
        };
        // A winner that is in the nucleus is also the nucleus's winner. One that is not rules out
        // every token that is no better. So the nucleus need not be found, nor anything sorted.
        loop {
            let winner = self.winner_above(unlisted.floor, noise);
            if self.is_in_nucleus(unlisted, winner.logit) {
                return winner.token;
            }
            unlisted.floor = winner.logit;
        }
    }

    fn winner_above(&self, floor: f32, noise: Noise) -> Entry {
        let favourite = self.row.entries_above(self.row.max.next_down()).next();
        let mut race = Race::new(noise, self.coldness, favourite.expect("the row has a finite logit"));
        for (block, max) in self.row.blocks_above(floor) {
            if race.can_lead(block, max) {
                self.row.block_entries(block, floor).for_each(|entry| race.enter(entry));
            }
        }
        race.leader
    }

    fn is_in_nucleus(&self, unlisted: Unlisted, logit: f32) -> bool {
        let fits = |limit| self.row.mass_above(logit, self.list.scale) < limit;
        logit == self.row.max || unlisted.nucleus_mass.is_none_or(fits)
    }

    fn make_list(&mut self) {
        if let Some(unlisted) = self.unlisted.take() {
            self.list.entries.clear();
            self.list.entries.extend(self.row.entries_above(unlisted.floor));
            self.list.entries.sort_unstable_by(Entry::rank);
            let kept = self.list.entries.partition_point(|entry| self.is_in_nucleus(unlisted, entry.logit));
            self.list.entries.truncate(kept);
        }
    }

    pub fn infill(&mut self, vocabulary: &dyn Vocabulary) {
        self.make_list();
        self.list.infill(&self.row, vocabulary);
    }

    /// The best `count` survivors, with the probabilities of the draw.
    pub fn candidates(mut self, count: usize) -> Vec<Candidate> {
        if count == 0 {
            return Vec::new();
        }
        self.make_list();
        self.list.scale = self.coldness;
        let best = self.list.entries[0];
        let best_logprob = self.list.probabilities()(&best).ln() as f32;
        let logprob = |entry: &Entry| best_logprob + (entry.logit - best.logit) * self.coldness;
        self.list.entries.iter().take(count).map(|entry| entry.with_logprob(logprob(entry))).collect()
    }
}

/// Finds the token with the highest sum of scaled logit and noise.
struct Race {
    noise: Noise,
    coldness: f64,
    /// Taken from every logit, so that huge ones do not drown the noise.
    origin: f64,
    leader: Entry,
    lead: f64,
}

impl Race {
    fn new(noise: Noise, coldness: f32, favourite: Entry) -> Self {
        let (coldness, origin) = (coldness.into(), favourite.logit.into());
        Self { noise, coldness, origin, leader: favourite, lead: noise.of(favourite.token) }
    }

    fn scaled(&self, logit: f32) -> f64 {
        (f64::from(logit) - self.origin) * self.coldness
    }

    fn can_lead(&self, block: usize, logit: f32) -> bool {
        self.scaled(logit) + self.noise.bound(block) > self.lead
    }

    fn enter(&mut self, entry: Entry) {
        if self.can_lead(entry.token as usize / BLOCK, entry.logit) {
            let score = self.scaled(entry.logit) + self.noise.of(entry.token);
            if score > self.lead {
                (self.leader, self.lead) = (entry, score);
            }
        }
    }
}
