//! Prediction heads as drafters.

use std::fs;
use std::sync::{Arc, Mutex};

use chaski::{Head, ModelInfo, Request, Sampling, Speculation};
use tempfile::TempDir;

use crate::speculation::only_drafter;
use crate::support::{alone, engine, parse, request, scripted, tokens, twin, twin_folder, twin_path};

const HEADED: [&str; 3] = ["qwen35-mtp", "qwen35moe-mtp", "gemma4"];

#[test]
fn a_head_changes_no_bit() {
    for name in HEADED {
        let (model, speculation) =
            (twin(name), Speculation { fixed_length: Some(3), ..Speculation::default() });
        let (engine, headless) = (
            engine(&model, |options| options.speculation = speculation),
            model.info().with_head(Head::None).unwrap(),
        );
        assert!(model.info().has_head() && !headless.has_head());
        let request = Request { samples: 3, ..request(&tokens(0, 50), 90) };
        let plain = crate::support::engine(&headless.load().unwrap(), |_| {})
            .submit(request.clone())
            .unwrap()
            .completions()
            .unwrap();
        for _cold_then_warm in 0..2 {
            let guessed = engine.submit(request.clone()).unwrap().completions().unwrap();
            assert!(
                guessed.iter().zip(&plain).all(|(guessed, plain)| guessed.tokens == plain.tokens),
                "{name}"
            );
            assert!(guessed[0].finish.timings.drafted_tokens > 60);
        }
        assert_eq!(alone(&model, Request { samples: 1, ..request }).tokens, plain[0].tokens);
    }
}

/// The oracle holds, for each token of a text, what the head makes of it and then of the next one.
#[test]
fn the_engine_guesses_what_llama_cpps_head_does() {
    for name in HEADED {
        let oracle: serde_json::Value =
            serde_json::from_slice(&fs::read(twin_folder(name).join("expected-head.json")).unwrap()).unwrap();
        let (text, likeliest): (Vec<u32>, Vec<Vec<(u32, f32)>>) =
            (parse(&oracle["tokens"]), parse(&oracle["likeliest"]));
        let (model, mut compared) = (twin(name), 0);
        for (cell, rows) in
            (1..).zip(likeliest.chunks(2)).filter(|(_, rows)| rows[0][0].1 - rows[0][1].1 > 0.2)
        {
            // A later drafter sees the guess before it, which after a fresh token only the head can make.
            let seen = Arc::new(Mutex::new(None));
            let sink = Arc::clone(&seen);
            let watcher = only_drafter(2, move |draft| {
                if (draft.written(), draft.tokens().len()) == (cell + 1, cell + 2) {
                    *sink.lock().unwrap() = draft.tokens().last().copied();
                }
                None
            });
            let engine =
                engine(&model, |options| options.speculation = Speculation { built_in: true, ..watcher });
            let greedy = Request {
                sampling: Some(Sampling::greedy()),
                max_tokens: Some(4),
                ..Request::new(text[..cell].to_vec())
            };
            engine.generate(scripted(&model, greedy, &[text[cell]; 4])).unwrap();
            let is_fresh = !text[..cell].contains(&text[cell]);
            if is_fresh && !model.tokenizer().is_end(rows[0][0].0) {
                assert_eq!(*seen.lock().unwrap(), Some(rows[0][0].0), "{name}, cell {cell}");
                compared += 1;
            }
        }
        assert!(compared > 5, "{name}: {compared}");
    }
}

#[test]
fn a_companion_is_found_by_name_and_an_unfit_one_is_passed_over() {
    let (folder, assistant) = (TempDir::new().unwrap(), twin_folder("gemma4").join("mtp-model.gguf"));
    let has_head = |twin: &str, name: &str| {
        fs::copy(twin_path(twin), folder.path().join(name)).unwrap();
        ModelInfo::open(folder.path().join(name)).unwrap().has_head()
    };
    fs::copy(&assistant, folder.path().join("mtp-Gem-Q8_0.gguf")).unwrap();
    assert_eq!(
        [has_head("gemma4", "gem-F16.gguf"), has_head("gemma4", "other.gguf"), has_head("llama", "Gem.gguf")],
        [true, false, false]
    );

    let named = Head::alone_at(&assistant).unwrap();
    assert!(
        ModelInfo::open(folder.path().join("other.gguf"))
            .unwrap()
            .with_head(named.clone())
            .unwrap()
            .has_head()
    );
    assert!(twin("llama").info().with_head(named).is_err());
    assert_eq!([twin_path("qwen35-mtp"), twin_path("llama")].map(|path| Head::alone_at(&path)), [None, None]);
}
