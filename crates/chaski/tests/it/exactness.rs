//! A token's logits are the same bits however they came about.

use std::sync::{Arc, Mutex};

use chaski::speculation::{Draft, Guess};
use chaski::{Batch, Context, ContextOptions, KvType, Model, Request, Row, Speculation, StatePart};

use crate::speculation::only_drafter;
use crate::support::{Brake, Dice, KINDS, bits, cold_rows, engine, request, twin, with_stage};

/// Logits that were seen, each with the tokens that led to it.
type Seen = Vec<(Vec<u32>, Vec<f32>)>;

/// How many of the rows differ from a cold run's.
fn mismatches(model: &Model, mut seen: Seen) -> usize {
    assert!(seen.len() > 50, "only {} rows were seen", seen.len());
    // Sorted like this, a text comes just before its prefixes, and one cold run serves them all.
    seen.sort_by(|left, right| right.0.cmp(&left.0));
    let (mut text, mut rows) = (Vec::new(), Vec::new());
    let differs = |(tokens, logits): &&(Vec<u32>, Vec<f32>)| {
        if !text.starts_with(tokens) {
            (text, rows) = (tokens.clone(), cold_rows(model, tokens));
        }
        bits(&rows[tokens.len() - 1]) != bits(logits)
    };
    seen.iter().filter(differs).count()
}

fn new_context(model: &Model, dice: &mut Dice, kv: KvType) -> Context {
    let (batch, threads) = (dice.pick(&[1, 5, 17, 64, 256]), Some(1 + dice.below(3)));
    Context::with_options(model, ContextOptions { batch, threads, kv, ..ContextOptions::default() }).unwrap()
}

/// Runs, forks, cuts, saves and restores four sequences at random.
fn shuffle_context(model: &Model, seed: u64, kv: KvType) -> Seen {
    let mut dice = Dice(seed);
    let mut context = new_context(model, &mut dice, kv);
    let mut texts: [Vec<u32>; 4] = Default::default();
    let mut seen = Seen::new();
    for _ in 0..30 {
        let (one, other) = (dice.below(4), dice.below(4));
        match dice.below(8) {
            0 if !texts[one].is_empty() => {
                context.fork(one as u32, other as u32).unwrap();
                texts[other] = texts[one].clone();
            }
            1 => {
                let len = texts[one].len().saturating_sub(dice.pick(&[1, 3, 40, 100]));
                context.truncate(one as u32, len as u32).unwrap();
                texts[one].truncate(len);
            }
            2 => {
                let bytes = context.state_bytes(StatePart::All).unwrap();
                context = new_context(model, &mut dice, kv);
                context.read_state(StatePart::All, &bytes[..]).unwrap();
            }
            3 if !texts[one].is_empty() => {
                let bytes = context.state_bytes(StatePart::Sequence(one as u32)).unwrap();
                context.read_state(StatePart::Sequence(other as u32), &bytes[..]).unwrap();
                texts[other] = texts[one].clone();
            }
            _ => {
                let (mut batch, mut wanted) = (Batch::new(), Vec::new());
                for _ in 0..dice.pick(&[1, 4, 30, 90]) {
                    let (anyone, token, output) = (dice.below(4), dice.tokens(1)[0], dice.below(3) == 0);
                    let sequence = dice.pick(&[one, one, other, anyone]);
                    texts[sequence].push(token);
                    let row = batch.push(Row { output, ..Row::token(token, &[sequence as u32]) });
                    wanted.extend(output.then(|| (texts[sequence].clone(), row)));
                }
                context.decode(&batch).unwrap();
                seen.extend(
                    wanted.into_iter().map(|(text, row)| (text, context.logits(row).unwrap().to_vec())),
                );
            }
        }
    }
    seen
}

/// Sends rounds of requests that share parts of earlier ones through an engine that is short of room.
fn shuffle_engine(model: &Model, seed: u64, kv: KvType) -> (Seen, chaski::Stats) {
    let mut dice = Dice(seed);
    let engine = engine(model, |options| {
        options.context = Some(256);
        options.parallel = Some(2 + dice.below(4));
        options.batch = dice.pick(&[7, 33, 256]);
        options.threads = Some(1 + dice.below(3));
        options.reuse_bytes = dice.pick(&[None, None, Some(0), Some(40_000)]);
        options.kv = kv;
        let guess = |draft: &mut Draft<'_>| {
            Some(Guess { token: draft.tokens()[draft.tokens().len() / 2], confidence: 0.5 })
        };
        options.speculation = match seed % 4 {
            0 => Speculation::off(),
            1 => Speculation::default(),
            // One that is mostly right, and one that is mostly wrong.
            2 => Speculation {
                draft_model: Some(model.clone()),
                fixed_length: Some(3),
                ..Speculation::default()
            },
            _ => only_drafter(6, guess),
        };
    });
    let seen = Arc::new(Mutex::new(Seen::new()));
    let mut texts = vec![dice.tokens(120)];
    for _ in 0..3 {
        let brake = Brake::on(&engine);
        let mut streams = Vec::new();
        for _ in 0..4 {
            let earlier = &texts[dice.below(texts.len())];
            let (shared, own) = (earlier.len().min(dice.pick(&[0, 30, 64, 101, 150])), 1 + dice.below(20));
            let prompt = [&earlier[..shared], &dice.tokens(own)].concat();
            let (samples, branch_points) = (1 + dice.below(2), vec![dice.pick(&[30, 64, 101])]);
            let request = Request {
                samples,
                branch_points,
                ignore_eos: false,
                ..request(&prompt, dice.pick(&[1, 8, 80]))
            };
            let seen = Arc::clone(&seen);
            let record = with_stage(request, move |logits, draw| {
                seen.lock().unwrap().push((draw.history.to_vec(), logits.to_vec()))
            });
            streams.push((prompt, engine.submit(record).unwrap()));
        }
        drop(brake);
        for (prompt, stream) in streams {
            texts.push([prompt, crate::support::ids(&stream.completions().unwrap()[0])].concat());
        }
    }
    (std::mem::take(&mut seen.lock().unwrap()), engine.stats())
}

#[test]
fn a_context_gives_the_same_bits_however_it_is_driven() {
    for name in KINDS.into_iter().chain(["lfm2", "deepseek2", "gpt-oss"]) {
        let model = twin(name);
        for seed in 0..2 {
            assert_eq!(
                mismatches(&model, shuffle_context(&model, seed, KvType::F16)),
                0,
                "{name}, seed {seed}"
            );
        }
    }
}

#[test]
fn an_engine_gives_the_same_bits_whatever_it_has_cached_evicted_or_guessed() {
    for name in KINDS.into_iter().chain(["qwen35-mtp"]) {
        let (model, mut cached) = (twin(name), 0);
        for seed in 0..4 {
            let (seen, stats) = shuffle_engine(&model, seed, KvType::F16);
            assert_eq!(mismatches(&model, seen), 0, "{name}, seed {seed}");
            assert!(seed < 2 || stats.drafted_tokens > 0 && (seed > 2 || stats.accepted_tokens > 0));
            cached += stats.cached_tokens;
        }
        assert!(cached > 200, "{name} reused only {cached} tokens");
    }
}

/// Rounding the cache a little differently is the least that could go wrong, and it is noticed.
#[test]
fn the_comparison_can_fail() {
    let model = twin("llama");
    assert!(mismatches(&model, shuffle_context(&model, 0, KvType::Q8_0)) > 50);
    assert!(mismatches(&model, shuffle_engine(&model, 0, KvType::Q8_0).0) > 50);
}

#[test]
fn an_8_bit_cache_is_as_exact_with_itself() {
    let model = twin("llama");
    let options = ContextOptions { kv: KvType::Q8_0, ..ContextOptions::default() };
    let seen = [shuffle_context(&model, 1, KvType::Q8_0), shuffle_engine(&model, 1, KvType::Q8_0).0].concat();
    for (tokens, logits) in seen.iter().step_by(17) {
        let mut context = Context::with_options(&model, options.clone()).unwrap();
        assert_eq!(bits(context.evaluate(0, 0, tokens).unwrap()), bits(logits));
    }
}
