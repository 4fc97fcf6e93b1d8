//! Finds the places in a text that end as another does.

use std::collections::HashMap;

/// The lengths of the endings that are indexed, longest first. Long ones reach far back, and short
/// ones always find something.
const ORDERS: [usize; 3] = [6, 2, 1];
/// How many of the latest places are tried for each.
const PLACES: usize = 16;
/// Matches are measured up to this length.
const LONGEST: usize = 48;

/// Stands between texts. It is no token, so no match crosses it.
pub(super) const BREAK: u32 = u32::MAX;

/// A growing text, with each place chained to the last one that had the same ending.
#[derive(Default)]
pub(super) struct Suffixes {
    tokens: Vec<u32>,
    /// By an ending's key, the last place after it.
    latest: HashMap<u32, u32>,
    /// For each place and order, the one before it in its chain, or 0.
    earlier: Vec<[u32; ORDERS.len()]>,
}

/// Collisions cost only time, as each place's match is measured.
fn key(text: &[u32], order: usize) -> Option<u32> {
    let mix = |key: u32, &token: &u32| (key.rotate_left(13) ^ token).wrapping_mul(0x9e37_79b1);
    Some(text[text.len().checked_sub(order)?..].iter().fold((order as u32) << 28, mix))
}

impl Suffixes {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn extend(&mut self, tokens: &[u32]) {
        for &token in tokens {
            let place = self.tokens.len() as u32;
            let link = |order| key(&self.tokens, order).and_then(|key| self.latest.insert(key, place));
            self.earlier.push(ORDERS.map(link).map(|earlier| earlier.unwrap_or(0)));
            self.tokens.push(token);
        }
    }

    /// Places that probably have the end of `text` before them. Some come more than once.
    pub fn places(&self, text: &[u32]) -> impl Iterator<Item = usize> {
        ORDERS.into_iter().enumerate().flat_map(move |(chain, order)| {
            let latest = key(text, order).and_then(|key| self.latest.get(&key).copied());
            let earlier =
                move |&place: &u32| Some(self.earlier[place as usize][chain]).filter(|&place| place > 0);
            std::iter::successors(latest, earlier).take(PLACES).map(|place| place as usize)
        })
    }

    /// How many of the last tokens of `text` stand before a place.
    pub fn matched(&self, place: usize, text: &[u32]) -> usize {
        let pairs = self.tokens[..place].iter().rev().zip(text.iter().rev());
        pairs.take(LONGEST).take_while(|(ours, theirs)| ours == theirs).count()
    }
}
