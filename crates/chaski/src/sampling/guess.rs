//! What a sampler will choose, judged from a drafter's logits.

use super::noise::Noise;
use super::row::Row;
use super::survivors::Survivors;
use super::{Draw, Sampler, Scratch};

/// The likeliest tokens, whose scores say how close the draw was.
const RIVALS: usize = 12;

impl Sampler {
    /// The token that these logits give with this draw's noise, and the chance that it would still
    /// win if each were off by about 1.
    pub(crate) fn guess(&self, logits: &[f32], draw: &Draw<'_>) -> Option<(u32, f32)> {
        Scratch::with(|scratch| {
            scratch.adjusted.clear();
            scratch.adjusted.extend(logits);
            scratch.adjusted.resize(self.vocabulary.size(), f32::NEG_INFINITY);
            self.adjust(&mut scratch.adjusted, draw, &[], &mut scratch.counts);
            let row =
                Row::scan(&scratch.adjusted, &mut scratch.maxima).ok().filter(|row| row.max.is_finite())?;
            let noise = Noise::new(self.seed, self.sample_index, draw.position as u64);
            let token = Survivors::filter(row, &self.settings, &mut scratch.entries).draw(noise);

            let score =
                |token: u32| row.logits[token as usize] + self.settings.temperature * noise.of(token) as f32;
            row.top(RIVALS, &mut scratch.entries);
            let rivals = scratch.entries.iter().filter(|rival| rival.token != token);
            let odds_against: f32 = rivals.map(|rival| (score(rival.token) - score(token)).exp()).sum();
            Some((token, (1.0 + odds_against).recip()))
        })
    }
}
