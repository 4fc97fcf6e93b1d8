//! Guesses save steps and change nothing.

use std::sync::{Arc, Mutex};

use chaski::formats::{Array, Strings};
use chaski::sampling::Dry;
use chaski::speculation::{Draft, Drafter, Guess};
use chaski::{
    Completion, Constraint, Engine, EngineOptions, Error, Grammar, Model, Request, Sampling, Speculation,
};

use crate::support::{
    Brake, Dice, KINDS, alone, altered, engine, ids, only, request, scripted, tokens, twin,
};

struct Guesser<F>(F);

impl<F: FnMut(&mut Draft<'_>) -> Option<Guess> + Send> Drafter for Guesser<F> {
    fn guess(&mut self, draft: &mut Draft<'_>) -> Option<Guess> {
        self.0(draft)
    }
}

/// Only this drafter, always asked for `length` guesses.
pub fn only_drafter(
    length: usize,
    guess: impl FnMut(&mut Draft<'_>) -> Option<Guess> + Clone + Send + Sync + 'static,
) -> Speculation {
    let new = Arc::new(move || Box::new(Guesser(guess.clone())) as Box<dyn Drafter>);
    Speculation { drafters: vec![new], fixed_length: Some(length), ..Speculation::off() }
}

/// A drafter that knows the text, and gets this many guesses in 4 wrong.
pub fn knowing(text: Vec<u32>, wrong: usize, length: usize) -> Speculation {
    let dice = Arc::new(Mutex::new(Dice(1)));
    only_drafter(length, move |draft| {
        let (right, errs) = (*text.get(draft.tokens().len())?, dice.lock().unwrap().below(4) < wrong);
        Some(Guess { token: if errs { 8 + (right + 1) % 90 } else { right }, confidence: 0.9 })
    })
}

fn guessing(model: &Model, speculation: Speculation) -> Engine {
    engine(model, |options| options.speculation = speculation)
}

fn built_in(length: usize) -> Speculation {
    Speculation { fixed_length: Some(length), ..Speculation::default() }
}

fn counts(completion: &Completion) -> (usize, usize) {
    (completion.finish.timings.drafted_tokens, completion.finish.timings.accepted_tokens)
}

/// Runs a request, and checks it against a run with no guesses.
fn checked(engine: &Engine, request: Request) -> Completion {
    let (guessed, plain) = (engine.generate(request.clone()).unwrap(), alone(engine.model(), request));
    assert_eq!((&guessed.tokens, &guessed.finish.reason), (&plain.tokens, &plain.finish.reason));
    guessed
}

fn with_penalties(request: Request) -> Request {
    let dry = Dry { multiplier: 0.8, ..Dry::default() };
    let sampling = Sampling {
        seed: Some(3),
        repetition_penalty: 1.2,
        frequency_penalty: 0.3,
        dry,
        candidates: 4,
        ..Sampling::default()
    };
    Request { sampling: Some(sampling), ..request }
}

#[test]
fn a_right_a_wrong_and_a_random_drafter_give_the_same_bits() {
    for name in KINDS.into_iter().chain(["gemma3", "lfm2"]) {
        let (model, prompt) = (twin(name), tokens(0, 50));
        let plain = request(&prompt, 91);
        // A recurrent model stops before the prompt's last token, to keep its state there.
        let snapshots = u64::from(model.info().program().cache.state_len > 0);
        for request in [
            Request { sampling: Some(Sampling::greedy()), ..plain.clone() },
            with_penalties(plain.clone()),
            plain,
        ] {
            let expected = alone(&model, request.clone());
            let text = [&prompt[..], &ids(&expected)].concat();
            for wrong in [0, 4, 1] {
                let engine = guessing(&model, knowing(text.clone(), wrong, 5));
                let guessed = engine.generate(request.clone()).unwrap();
                assert_eq!(guessed.tokens, expected.tokens, "{name}, {wrong} in 4 wrong");

                let (stats, (drafted, accepted)) = (engine.stats(), counts(&guessed));
                assert_eq!((stats.drafted_tokens, stats.accepted_tokens), (drafted as u64, accepted as u64));
                // No row runs twice, so a rollback replays nothing.
                assert_eq!(
                    (stats.steps, stats.computed_tokens),
                    (91 + snapshots - accepted as u64, (140 + drafted - accepted) as u64)
                );
                match wrong {
                    0 => assert_eq!((drafted, accepted), (75, 75)),
                    4 => assert_eq!((drafted, accepted), (435, 0)),
                    _ => assert!(accepted > 30 && drafted > accepted + 30),
                }
                // What it left in the cache is sound.
                let next = checked(&engine, crate::support::request(&[&text[..], &[9]].concat(), 2));
                assert_eq!(next.finish.usage.cached_tokens, 140, "{name}");
            }
        }
    }
}

#[test]
fn a_stop_or_a_shift_among_right_guesses_falls_where_it_would() {
    for name in KINDS {
        let (model, prompt) = (twin(name), tokens(0, 20));
        let reply = ids(&alone(&model, request(&prompt, 40)));
        let engine = guessing(&model, knowing([&prompt[..], &reply].concat(), 0, 7));
        let stopped = checked(&engine, Request { stop_tokens: vec![reply[11]], ..request(&prompt, 40) });
        assert!(stopped.tokens.len() <= 12);

        let shifting = Request { context_shift: true, ..request(&prompt, 150) };
        let [guessed, plain] = [built_in(4), Speculation::off()].map(|speculation| {
            let engine = crate::support::engine(&model, |options| {
                (options.context, options.speculation) = (Some(70), speculation)
            });
            engine.generate(shifting.clone()).unwrap()
        });
        assert_eq!(guessed.tokens, plain.tokens, "{name}");
        assert!(counts(&guessed).0 > 0 && guessed.finish.usage.shifted_tokens > 100);
    }
}

#[test]
fn the_look_up_follows_a_copy_through_an_edit() {
    let (model, source) = (twin("llama"), tokens(0, 100));
    let edited = [&source[..40], &[5, 6, 7], &source[42..]].concat();
    let copy = checked(&guessing(&model, built_in(15)), scripted(&model, Request::new(source), &edited));
    assert!(counts(&copy).1 >= 86, "{:?}", counts(&copy));
}

#[test]
fn the_look_up_knows_only_the_callers_own_replies_until_they_are_cleared() {
    let (model, reply) = (twin("llama"), (8..72).collect::<Vec<_>>());
    let engine = guessing(&model, built_in(7));
    let accepted = |scope: &str, speculate| {
        let request = Request { scope: scope.into(), speculate, ..Request::new(vec![99]) };
        counts(&engine.generate(scripted(&model, request, &reply)).unwrap()).1
    };
    assert_eq!([accepted("a", true), accepted("b", true), accepted("a", false)], [0; 3]);
    assert_eq!(accepted("a", true), 56);
    engine.clear_cache().unwrap();
    assert_eq!(accepted("a", true), 0);
}

#[test]
fn a_grammar_gives_the_same_text_and_scores_with_guesses() {
    for name in KINDS {
        let model = twin(name);
        let grammar = Grammar::Regex("([ab] the message [xy] had crossed the; ){12}".into());
        let constraint = Some(Constraint::new(model.tokenizer(), &grammar).unwrap());
        let with_itself = Speculation { draft_model: Some(model.clone()), ..built_in(7) };
        for (speculation, logprobs) in [(built_in(20), None), (built_in(20), Some(2)), (with_itself, Some(2))]
        {
            let request = Request { constraint: constraint.clone(), logprobs, ..request(&[9], 400) };
            let guessed = checked(&guessing(&model, speculation), request);
            assert!(counts(&guessed).1 > 20, "{name}: {:?}", counts(&guessed));
        }
    }
}

/// Only a drafter with the sampler's own noise and penalties can always be right.
#[test]
fn a_model_that_drafts_for_itself_is_never_wrong_at_any_temperature() {
    for name in KINDS {
        let model = twin(name);
        let speculation =
            Speculation { draft_model: Some(model.clone()), fixed_length: Some(4), ..Speculation::off() };
        let engine = guessing(&model, speculation);
        for request in [request(&tokens(0, 30), 61), with_penalties(request(&tokens(1, 30), 61))] {
            assert_eq!(counts(&checked(&engine, request)), (48, 48), "{name}");
        }
    }
}

#[test]
fn a_draft_model_recovers_from_anothers_wrong_guesses() {
    for name in KINDS {
        let model = twin(name);
        let spoiler = only_drafter(4, |draft| {
            (draft.tokens().len() == draft.written() + 2).then_some(Guess { token: 5, confidence: 1.0 })
        });
        let guessed = checked(
            &guessing(&model, Speculation { draft_model: Some(model.clone()), ..spoiler }),
            request(&tokens(0, 30), 61),
        );
        let (drafted, accepted) = counts(&guessed);
        assert!(accepted >= 40 && drafted > accepted, "{name}: {accepted} of {drafted}");
    }
}

#[test]
fn any_draft_model_serves_many_long_samples_at_once() {
    let (model, draft_model) = (twin("llama"), Some(twin("qwen35")));
    let engine = guessing(&model, Speculation { draft_model, ..built_in(2) });
    let requests = [1100, 5, 600, 40, 41, 42].map(|len| request(&tokens(len as u64, len), 25));
    let brake = Brake::on(&engine);
    let streams = requests.clone().map(|request| engine.submit(request).unwrap());
    drop(brake);
    for (stream, request) in streams.into_iter().zip(requests) {
        assert_eq!(only(stream).tokens, alone(&model, request).tokens);
    }
    assert!(engine.stats().drafted_tokens > 100);
}

#[test]
fn a_draft_model_with_other_tokens_is_refused() {
    let reordered = altered("llama", |metadata, _| {
        let mut spellings: Vec<_> =
            metadata.require::<&Strings>("tokenizer.ggml.tokens").unwrap().iter().collect();
        spellings.swap(40, 41);
        let spellings = Array::String(spellings.into_iter().collect());
        metadata.insert("tokenizer.ggml.tokens", spellings);
    });
    for (draft, cause) in [(reordered, "its token 40"), (twin("bert"), "decoders"), (twin("t5"), "decoders")]
    {
        let speculation = Speculation { draft_model: Some(draft), ..Speculation::default() };
        let error =
            Engine::with_options(&twin("llama"), EngineOptions { speculation, ..EngineOptions::default() })
                .unwrap_err();
        assert!(matches!(error, Error::Unsupported(_)) && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_controller_gives_up_on_a_drafter_that_is_always_wrong() {
    let (model, prompt) = (twin("llama"), tokens(0, 20));
    let text = [prompt.clone(), ids(&alone(&model, request(&prompt, 400)))].concat();
    let engine = guessing(&model, Speculation { fixed_length: None, ..knowing(text, 4, 0) });
    checked(&engine, request(&prompt, 400));
    // One that kept believing it would run thousands.
    assert!(engine.stats().drafted_tokens < 600, "{:?}", engine.stats());
}

#[test]
fn a_faulty_drafter_harms_no_request() {
    let model = twin("qwen35");
    let faults: [fn() -> Guess; 3] = [
        || panic!("a faulty drafter"),
        || Guess { token: u32::MAX, confidence: 0.9 },
        || Guess { token: 9, confidence: f32::NAN },
    ];
    for fault in faults {
        let engine = guessing(&model, only_drafter(3, move |_| Some(fault())));
        assert_eq!(counts(&checked(&engine, request(&[9], 10))), (0, 0));
    }
}
