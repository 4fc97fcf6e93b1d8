//! The filters, on a list of tokens in rank. Each sees the distribution that the one before left,
//! and keeps at least one token.

use super::row::{Entry, Row};

/// A short list of tokens in rank, with the factor on their logits while they are filtered.
pub(super) struct Shortlist<'a> {
    pub entries: &'a mut Vec<Entry>,
    pub scale: f32,
}

impl Shortlist<'_> {
    /// Gives a token's probability among those listed.
    pub fn probabilities(&self) -> impl Fn(&Entry) -> f64 + use<> {
        let (max, scale) = (f64::from(self.entries[0].logit), f64::from(self.scale));
        let weight = move |entry: &Entry| ((f64::from(entry.logit) - max) * scale).exp();
        let mass: f64 = self.entries.iter().map(weight).sum();
        move |entry| weight(entry) / mass
    }

    pub fn tail_free(&mut self, share: f32) {
        self.entries.truncate(self.tail_start(share, 0.0).unwrap_or(usize::MAX));
    }

    /// [`Self::tail_free`] of a whole row, listing only until the rest could not move the cut.
    pub fn tail_free_of_row(&mut self, row: &Row<'_>, share: f32) {
        let mut count = 128;
        loop {
            row.top(count, self.entries);
            if self.entries.len() < count {
                break;
            }
            // Falling probabilities bend by at most twice the first of them.
            let unlisted = 2.0 * self.probabilities()(&self.entries[count - 2]);
            if self.tail_start(share, unlisted).is_some_and(|cut| Some(cut) == self.tail_start(share, 0.0)) {
                break;
            }
            count *= 8;
        }
        self.tail_free(share);
    }

    /// Where `share` of the curvature has passed, if the tokens past the list add `unlisted` to it.
    fn tail_start(&self, share: f32, unlisted: f64) -> Option<usize> {
        let probability = self.probabilities();
        let bend = |three: &[Entry]| {
            (probability(&three[0]) - 2.0 * probability(&three[1]) + probability(&three[2])).abs()
        };
        let limit = f64::from(share) * (self.entries.windows(3).map(bend).sum::<f64>() + unlisted);
        let mut passed = 0.0;
        let cut = self.entries.windows(3).position(|three| {
            passed += bend(three);
            passed > limit
        });
        cut.map(|cut| cut.max(1))
    }

    pub fn typical(&mut self, share: f32) {
        let probability = self.probabilities();
        let mean = self.entries.iter().map(|entry| probability(entry) * f64::from(entry.logit)).sum();
        self.keep_nearest(mean, share.into(), probability);
    }

    /// [`Self::typical`] of a whole row, listing only a band around the mean that has enough mass.
    pub fn typical_of_row(&mut self, row: &Row<'_>, share: f32) {
        let scale = self.scale;
        let mass = row.mass_above(f32::NEG_INFINITY, scale);
        // Far below the maximum a weight is tiny but not zero, which a huge distance would outweigh.
        let reach = 80.0 / scale;
        let moment = row.sum_above(row.max - reach, |logit| row.weight(logit, scale) * (logit - row.max));
        let mean = f64::from(row.max) + moment / mass;
        let mut radius = 0.5 / f64::from(scale);
        let (floor, ceiling) = loop {
            let (floor, ceiling) = ((mean - radius) as f32, (mean + radius) as f32);
            let weight = |logit| if logit <= ceiling { row.weight(logit, scale) } else { 0.0 };
            if row.sum_above(floor, weight) > f64::from(share) * mass || floor == f32::NEG_INFINITY {
                break (floor, if floor.is_finite() { ceiling } else { f32::INFINITY });
            }
            radius *= 1.5;
        };
        self.entries.clear();
        self.entries.extend(row.entries_above(floor).filter(|entry| entry.logit <= ceiling));
        self.keep_nearest(mean, share.into(), |entry| f64::from(row.weight(entry.logit, scale)) / mass);
    }

    /// A token's surprise differs from the entropy as its logit does from the mean logit.
    fn keep_nearest(&mut self, mean: f64, share: f64, probability: impl Fn(&Entry) -> f64) {
        let distance = |entry: &Entry| (f64::from(entry.logit) - mean).abs();
        self.entries.sort_unstable_by(|a, b| distance(a).total_cmp(&distance(b)).then(a.rank(b)));
        self.entries.truncate(self.count_reaching(share, probability));
        self.entries.sort_unstable_by(Entry::rank);
    }

    /// Tokens that tie with the last one kept stay too.
    pub fn top_p(&mut self, share: f32) {
        let last = self.entries[self.count_reaching(share.into(), self.probabilities()) - 1];
        self.keep_above(last.logit.next_down());
    }

    pub fn keep_above(&mut self, floor: f32) {
        self.entries.truncate(self.entries.partition_point(|entry| entry.logit > floor));
    }

    /// How many of the first tokens it takes to reach `share`.
    fn count_reaching(&self, share: f64, probability: impl Fn(&Entry) -> f64) -> usize {
        let mut mass = 0.0;
        let last = self.entries.iter().position(|entry| {
            mass += probability(entry);
            mass >= share
        });
        last.map_or(self.entries.len(), |last| last + 1)
    }
}

/// The logit that a token must exceed to be `share` as likely as one whose logit is `max`.
pub(super) fn min_p_floor(max: f32, share: f32, scale: f32) -> f32 {
    (max + share.ln() / scale).next_down()
}
