use std::sync::Arc;

use chaski::sampling::{Draw, Dry, LogitProcessor, Sample, Sampling, SamplingError};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Letters, naive, sampler};

const OUT: f32 = f32::NEG_INFINITY;

/// Each token's logit after the stages that come before the filters.
fn adjusted(logits: &[f32], settings: Sampling, draw: &Draw<'_>) -> Vec<f32> {
    let sampler = sampler(Sampling { candidates: usize::MAX, ..settings }, logits.len());
    let mut adjusted = vec![OUT; logits.len()];
    for candidate in sampler.sample(logits, draw).unwrap().candidates {
        adjusted[candidate.token as usize] = candidate.logit;
    }
    adjusted
}

fn rows() -> impl Strategy<Value = Vec<f32>> {
    let logit = prop_oneof![20 => -9.0f32..3.0, 1 => 3.0f32..8.0, 1 => Just(OUT), 1 => Just(2.5)];
    vec(logit, 0..400).prop_map(|rest| [vec![0.5], rest].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn filters_match_their_definitions(
        logits in rows(),
        top_k in select(&[0, 0, 0, 1, 3, 40, 1000]),
        tail_free in select(&[1.0, 1.0, 1.0, 0.0, 0.93]),
        typical_p in select(&[1.0, 1.0, 1.0, 0.0, 0.31, 0.9]),
        top_p in select(&[1.0, 0.0, 0.47, 0.95]),
        min_p in select(&[0.0, 0.0, 0.05, 1.0]),
        temperature in 0.3f32..3.0,
        temperature_first: bool,
    ) {
        let settings = Sampling { top_k, tail_free, typical_p, top_p, min_p, temperature, temperature_first, ..Sampling::neutral() };
        let expected = naive::distribution(&logits, &settings);
        let plain = sampler(settings.clone(), logits.len()).sample(&logits, &Draw::default()).unwrap();
        let curious = Sampling { candidates: usize::MAX, logprobs: Some(3), ..settings };
        let sample = sampler(curious, logits.len()).sample(&logits, &Draw::default()).unwrap();
        prop_assert_eq!(sample.token, plain.token);
        prop_assert!(expected.iter().any(|&(token, _)| token == sample.token));
        prop_assert_eq!(sample.candidates.len(), expected.len());
        for (candidate, (token, probability)) in sample.candidates.iter().zip(expected) {
            prop_assert_eq!((candidate.token, candidate.logit), (token, logits[token as usize]));
            prop_assert!((f64::from(candidate.logprob) - probability.ln()).abs() < 2e-5);
        }
    }

    #[test]
    fn the_logits_needed_give_the_whole_rows_sample(
        logits in rows(),
        history in vec(0usize..12, 0..30),
        top_k in select(&[1, 3, 40]),
        temperature in select(&[0.0, 0.7, 5.0]),
        repetition_penalty in select(&[1.0, 1.0, 9.0, 0.2]),
        presence_penalty in select(&[0.0, 0.0, 20.0, -20.0]),
        multiplier in select(&[0.0, 30.0]),
        bias in select(&[OUT, -9.0, 0.0, 15.0]),
        last_n in 1usize..8,
    ) {
        let mut ranked: Vec<usize> = (0..logits.len()).collect();
        ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let raises = repetition_penalty < 1.0 || presence_penalty < 0.0 || bias > 0.0;
        let history: Vec<u32> = history.iter().map(|&rank| ranked[rank % ranked.len()] as u32).collect();
        let dry = Dry { multiplier, last_n, allowed_length: 1, ..Dry::default() };
        let settings = Sampling {
            top_k, temperature, repetition_penalty, presence_penalty, dry, penalty_last_n: last_n,
            logit_bias: vec![(ranked[0] as u32, bias)], candidates: 50, top_p: 0.99, typical_p: 0.99,
            ..Sampling::neutral()
        };
        prop_assert_eq!(settings.logits_needed().is_none(), raises);
        let mut shortlist = logits.clone();
        ranked.iter().skip(settings.logits_needed().unwrap_or(usize::MAX)).for_each(|&token| shortlist[token] = OUT);
        let (sampler, draw) = (sampler(settings, logits.len()), Draw::after(&history, 0));
        prop_assert_eq!(sampler.sample(&shortlist, &draw).ok(), sampler.sample(&logits, &draw).ok());
    }

    #[test]
    fn logprobs_are_the_models_own(logits in rows(), top in 0usize..12) {
        let settings = Sampling { logprobs: Some(top), logit_bias: vec![(0, 100.0)], ..Sampling::default() };
        let sample = sampler(settings, logits.len()).sample(&logits, &Draw::default()).unwrap();
        prop_assert_eq!(&sample, &Sample::score(&logits, 0, top).unwrap());
        let all = naive::distribution(&logits, &Sampling::neutral());
        let first = all.iter().find(|pair| pair.0 == 0).unwrap();
        prop_assert!((f64::from(sample.logprob.unwrap()) - first.1.ln()).abs() < 3e-6);
        prop_assert_eq!(sample.top.len(), top.min(all.len()));
        for (candidate, (token, probability)) in sample.top.iter().zip(all) {
            prop_assert_eq!(candidate.token, token);
            prop_assert!((f64::from(candidate.logprob) - probability.ln()).abs() < 3e-6);
        }
    }

    #[test]
    fn dry_matches_its_definition(
        history in vec(prop_oneof![1 => 0u32..3, 6 => 3u32..5], 0..60),
        allowed_length in 1usize..4,
        last_n in select(&[0, 7, 30, usize::MAX]),
    ) {
        let dry = Dry { multiplier: 0.75, base: 1.5, allowed_length, last_n, breakers: vec!["\n".into(), "</".into()] };
        let logits = adjusted(&[0.0; 6], Sampling { dry: dry.clone(), ..Sampling::neutral() }, &Draw::after(&history, 0));
        for (token, logit) in (0..).zip(logits) {
            let penalty = naive::dry_penalty(&dry, &history, token, &Letters(6));
            prop_assert!((logit + penalty).abs() <= penalty * 1e-6, "token {}: {} against {}", token, logit, penalty);
        }
    }
}

#[test]
fn penalties_count_the_window_and_optionally_the_prompt() {
    let settings = Sampling {
        repetition_penalty: 2.0,
        frequency_penalty: 0.25,
        presence_penalty: 1.0,
        penalty_last_n: 5,
        ..Sampling::neutral()
    };
    let (logits, draw) = ([4.0, 4.0, -4.0, 4.0], Draw::after(&[0, 1, 2, 2, 99, 2], 3));
    assert_eq!(adjusted(&logits, settings.clone(), &draw), [4.0, 0.75, -9.75, 4.0]);
    assert_eq!(
        adjusted(&logits, Sampling { penalize_prompt: false, ..settings }, &draw),
        [4.0, 2.0, -9.5, 4.0]
    );
}

#[test]
fn bias_processors_and_mask_apply_in_that_order() {
    #[derive(Debug)]
    struct Double;
    impl LogitProcessor for Double {
        fn process(&self, logits: &mut [f32], draw: &Draw<'_>) {
            logits.iter_mut().for_each(|logit| *logit *= 2.0);
            logits[draw.position] = 50.0;
        }
    }
    let settings = Sampling {
        logit_bias: vec![(0, 1.5), (1, OUT)],
        processors: vec![Arc::new(Double)],
        ..Sampling::neutral()
    };
    let mut expected = vec![OUT; 70];
    (expected[0], expected[33]) = (5.0, 2.0);
    assert_eq!(
        adjusted(&[1.0; 70], settings, &Draw { position: 2, mask: Some(&[0b11, 0b10]), ..Draw::default() }),
        expected
    );
}

#[test]
fn greedy_takes_the_first_best_and_never_padding() {
    let mut logits = vec![0.0; 200];
    (logits[70], logits[140], logits[150]) = (3.0, 3.0, 9.0);
    for settings in [Sampling::greedy(), Sampling { top_k: 1, ..Sampling::neutral() }] {
        assert_eq!(sampler(settings, 150).sample(&logits, &Draw::default()).unwrap().token, 70);
    }
}

#[test]
fn bad_logits_are_errors() {
    let only_first = Draw { mask: Some(&[1]), ..Draw::default() };
    for (token, bad) in [(1, f32::NAN), (64, -f32::NAN), (129, f32::INFINITY)] {
        let mut logits = [1.0; 130];
        logits[token as usize] = bad;
        assert_eq!(
            sampler(Sampling::greedy(), 130).sample(&logits, &only_first),
            Err(SamplingError::NotFinite { token })
        );
        assert_eq!(Sample::score(&logits, 0, 0), Err(SamplingError::NotFinite { token }));
    }
    for logits in [&[][..], &[OUT, 1.0]] {
        assert_eq!(sampler(Sampling::default(), 2).sample(logits, &only_first), Err(SamplingError::NoToken));
    }
}

#[test]
fn extreme_settings_still_give_a_token() {
    let history = [3; 5000];
    for (temperature, top_k, typical_p) in
        [(1e-30, 0, 1.0), (2e-6, 0, 0.5), (f32::MAX, 0, 0.999_999_9), (f32::MAX, 2, 0.5), (1.0, 0, 1.0)]
    {
        let settings = Sampling {
            dry: Dry { multiplier: 1.0, last_n: usize::MAX, ..Dry::default() },
            logit_bias: vec![(0, f32::MAX), (0, f32::MAX), (1, OUT)],
            frequency_penalty: f32::MAX,
            temperature,
            temperature_first: true,
            top_k,
            typical_p,
            candidates: 4,
            ..Sampling::default()
        };
        let sample = sampler(settings, 4).sample(&[1.0; 4], &Draw::after(&history, 0)).unwrap();
        assert!(
            sample.candidates.iter().any(|candidate| candidate.token == sample.token) && sample.token != 1
        );
    }
}

#[test]
fn settings_out_of_range_are_named() {
    let refusal = |settings: Sampling| settings.validate(10).unwrap_err().to_string();
    let neutral = Sampling::neutral;
    assert_eq!(refusal(Sampling { top_p: 1.5, ..neutral() }), "top_p must be from 0 to 1, not 1.5");
    assert_eq!(
        refusal(Sampling { temperature: f32::NAN, ..neutral() }),
        "temperature must be 0 or more, not NaN"
    );
    assert_eq!(
        refusal(Sampling { repetition_penalty: 0.0, ..neutral() }),
        "repetition_penalty must be above 0, not 0"
    );
    assert!(refusal(Sampling { logit_bias: vec![(10, 1.0)], ..neutral() }).starts_with("token 10 is not in"));
    let dry = Dry { breakers: vec!["x".repeat(257)], ..Dry::default() };
    assert_eq!(
        refusal(Sampling { dry, ..neutral() }),
        "dry.breakers must be at most 256 bytes each, not 257"
    );
}
