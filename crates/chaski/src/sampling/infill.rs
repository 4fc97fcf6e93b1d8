//! The last filter for completing code: write only what is likely, and otherwise stop.

use super::Vocabulary;
use super::filters::Shortlist;
use super::row::{Entry, Row};

/// Each token is compared with every other, so only the likeliest take part.
const MOST_TOKENS: usize = 256;
/// A text that is less likely than this is not worth offering.
const LEAST_SHARE: f64 = 0.2;

impl Shortlist<'_> {
    pub fn infill(&mut self, row: &Row<'_>, vocabulary: &dyn Vocabulary) {
        self.entries.truncate(MOST_TOKENS);
        let is_end = |entry: &Entry| vocabulary.ends().contains(&entry.token);
        let probability = self.probabilities();
        let ending: f64 = self.entries.iter().filter(|entry| is_end(entry)).map(&probability).sum();
        // An end wins once it is a third as likely as the average text.
        if 3.0 * ending * self.entries.len() as f64 > 1.0 - ending {
            return self.entries.retain(is_end);
        }

        let texts = self.entries.iter().filter(|entry| !is_end(entry));
        let mut texts: Vec<_> = texts.map(|entry| (entry.token, probability(entry))).collect();
        pool_prefixes(&mut texts, vocabulary);
        texts.retain(|&(_, share)| share >= LEAST_SHARE);
        let mass = ending + texts.iter().map(|&(_, share)| share).sum::<f64>();
        let even_share = mass / (texts.len() + 1) as f64;
        texts.retain(|&(_, share)| share >= even_share);
        if !texts.is_empty() {
            let is_kept = |entry: &Entry| texts.iter().any(|&(token, _)| token == entry.token);
            return self.entries.retain(|entry| is_end(entry) || is_kept(entry));
        }

        // A bias or a constraint may have ruled every end out.
        let entry = |&token: &u32| Some(Entry { token, logit: *row.logits.get(token as usize)? });
        let ends = vocabulary.ends().iter().filter_map(entry).filter(|end| end.logit.is_finite());
        self.entries[0] = ends.min_by(Entry::rank).unwrap_or(self.entries[0]);
        self.entries.truncate(1);
    }
}

/// Where one token begins another, as `pr` does `print`, the likelier gets the share of both.
fn pool_prefixes(texts: &mut [(u32, f64)], vocabulary: &dyn Vocabulary) {
    for short in 0..texts.len() {
        let prefix = vocabulary.bytes(texts[short].0);
        for long in (0..texts.len()).filter(|&long| long != short && !prefix.is_empty()) {
            let shares = [texts[short].1, texts[long].1];
            if !shares.contains(&0.0) && vocabulary.bytes(texts[long].0).starts_with(prefix) {
                let (winner, loser) = if shares[1] > shares[0] { (long, short) } else { (short, long) };
                (texts[winner].1, texts[loser].1) = (shares[0] + shares[1], 0.0);
            }
        }
    }
}
