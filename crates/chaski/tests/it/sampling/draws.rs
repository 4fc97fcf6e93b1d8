use std::sync::Arc;

use chaski::sampling::{Draw, Sampler, Sampling};

use super::{Letters, naive, sampler};

const DRAWS: usize = 6000;

/// Likely tokens both share blocks of noise and stand apart, and the tail has real mass.
fn logits() -> Vec<f32> {
    (0..150).map(|token| (token as f32 * 0.7).sin() * 1.5 + if token % 37 < 2 { 2.0 } else { 0.0 }).collect()
}

fn at(sampler: &Sampler, logits: &[f32], position: usize) -> u32 {
    sampler.sample(logits, &Draw { position, ..Draw::default() }).unwrap().token
}

/// How many standard deviations Pearson's statistic lies above its mean.
fn misfit(tokens: impl Iterator<Item = u32>, expected: &[(u32, f64)]) -> f64 {
    let mut counts = vec![0.0; expected.len()];
    tokens.for_each(|token| counts[expected.iter().position(|pair| pair.0 == token).unwrap()] += 1.0);
    let total: f64 = counts.iter().sum();
    let statistic: f64 =
        counts.iter().zip(expected).map(|(count, (_, p))| (count - p * total).powi(2) / (p * total)).sum();
    let freedom = (expected.len() - 1) as f64;
    (statistic - freedom) / (2.0 * freedom).sqrt()
}

#[test]
fn draws_follow_the_filtered_distribution() {
    let logits = logits();
    let nucleus = Sampling { top_p: 0.6, temperature: 1.4, temperature_first: true, ..Sampling::neutral() };
    for settings in [Sampling::neutral(), Sampling::default(), nucleus] {
        let sampler = sampler(settings.clone(), logits.len());
        let tokens: Vec<u32> = (0..DRAWS).map(|position| at(&sampler, &logits, position)).collect();
        assert!(misfit(tokens.iter().copied(), &naive::distribution(&logits, &settings)).abs() < 3.5);
        if settings.top_p == 1.0 {
            let warmer = naive::distribution(&logits, &Sampling { temperature: 1.2, ..settings });
            assert!(misfit(tokens.into_iter(), &warmer) > 3.5, "the test must be able to fail");
        }
    }
}

#[test]
fn seeds_samples_and_positions_are_independent() {
    let seeded = |seed| sampler(Sampling { seed: Some(seed), ..Sampling::neutral() }, 4);
    let uniform: Vec<_> = (0..256).map(|token| (token, 1.0 / 256.0)).collect();
    let joint = (0..DRAWS as u64).map(|seed| {
        let neighbours = [
            (seeded(seed), 0),
            (seeded(seed), 1),
            (seeded(seed).for_sample(1), 0),
            (seeded(seed + (1 << 63)), 0),
        ];
        neighbours.iter().fold(0, |code, (sampler, position)| code * 4 + at(sampler, &[0.0; 4], *position))
    });
    assert!(misfit(joint, &uniform).abs() < 3.5);
}

/// This is what lets a drafter agree with the model, and shows that no skipped token could have won.
#[test]
fn a_tokens_noise_does_not_depend_on_the_filters() {
    let logits = logits();
    let with = |top_k, top_p| sampler(Sampling { top_k, top_p, ..Sampling::neutral() }, logits.len() + 1);
    let padded = [&logits[..], &[f32::NEG_INFINITY]].concat();
    for top_p in [1.0, 0.5] {
        let (unlisted, listed) = (with(0, top_p), with(logits.len(), top_p));
        assert!((0..300).all(|position| at(&unlisted, &padded, position) == at(&listed, &padded, position)));
    }
}

#[test]
fn a_picked_seed_is_reported_and_repeats() {
    let unseeded = || Sampler::new(Sampling::neutral(), Arc::new(Letters(150))).unwrap();
    let text =
        |sampler: &Sampler| (0..20).map(|position| at(sampler, &logits(), position)).collect::<Vec<_>>();
    let first = unseeded();
    assert_ne!(text(&first), text(&unseeded()));
    assert_eq!(
        text(&first),
        text(&sampler(Sampling { seed: Some(first.seed()), ..Sampling::neutral() }, 150))
    );
}
