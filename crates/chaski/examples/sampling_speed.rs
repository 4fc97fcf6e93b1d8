//! Times the sampler on 150,000 logits: `cargo run --release --example sampling_speed`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use chaski::sampling::{Draw, Dry, Sampler, Sampling, SamplingError, Vocabulary};

const TOKENS: u32 = 150_000;
const DRAWS: u32 = 500;

struct Words;

impl Vocabulary for Words {
    fn size(&self) -> usize {
        TOKENS as usize
    }

    fn bytes(&self, _token: u32) -> &[u8] {
        b" word"
    }
}

fn main() -> Result<(), SamplingError> {
    // Zipf's law in a scattered order: about as flat as a model's logits are in open-ended prose.
    let logits: Vec<f32> =
        (0..TOKENS).map(|token| -1.3 * ((token * 7919 % TOKENS + 1) as f32).ln()).collect();
    let history: Vec<u32> = (0..4096u32).map(|position| position * position % 1009).collect();
    let mask = vec![0x5555_5555; logits.len().div_ceil(32)];
    let (default, neutral) = (Sampling::default, Sampling::neutral);
    let dry = Dry { multiplier: 0.8, last_n: usize::MAX, ..Dry::default() };
    let cases = [
        ("greedy", Sampling::greedy(), None),
        ("defaults", default(), None),
        ("no filter", neutral(), None),
        ("top-p 0.95 alone", Sampling { top_p: 0.95, ..neutral() }, None),
        (
            "the same, at 1.5",
            Sampling { top_p: 0.95, temperature: 1.5, temperature_first: true, ..neutral() },
            None,
        ),
        ("typical 0.9 alone", Sampling { typical_p: 0.9, ..neutral() }, None),
        ("tail-free 0.95 alone", Sampling { tail_free: 0.95, ..neutral() }, None),
        ("20 log-probabilities", Sampling { logprobs: Some(20), ..default() }, None),
        (
            "penalties and DRY",
            Sampling { repetition_penalty: 1.1, penalty_last_n: usize::MAX, dry, ..default() },
            None,
        ),
        ("a grammar's mask", default(), Some(&mask[..])),
    ];
    for (name, settings, mask) in cases {
        let sampler = Sampler::new(settings, Arc::new(Words))?;
        let start = Instant::now();
        for position in 0..DRAWS as usize {
            black_box(sampler.sample(&logits, &Draw { position, mask, ..Draw::after(&history, 0) })?);
        }
        println!("{name:24}{:8.0?}", start.elapsed() / DRAWS);
    }
    Ok(())
}
