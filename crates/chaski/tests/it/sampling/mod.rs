//! The sampler against plain definitions of each stage, and against the statistics of its draws.

mod draws;
mod infill;
mod naive;
mod stages;

use std::sync::Arc;

use chaski::sampling::{Sampler, Sampling, Vocabulary};

/// Token 0 is a newline, 1 is "<", 2 is "/x", and the others are "a".
struct Letters(usize);

impl Vocabulary for Letters {
    fn size(&self) -> usize {
        self.0
    }

    fn bytes(&self, token: u32) -> &[u8] {
        ["\n", "<", "/x"].get(token as usize).unwrap_or(&"a").as_bytes()
    }
}

fn sampler(settings: Sampling, size: usize) -> Sampler {
    Sampler::new(Sampling { seed: settings.seed.or(Some(1)), ..settings }, Arc::new(Letters(size))).unwrap()
}
