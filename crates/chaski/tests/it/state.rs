//! Saved state: in another process, under `kill -9`, and when it is damaged.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use chaski::{Context, ContextOptions, Error, KvType, Model, StatePart};
use tempfile::TempDir;

use crate::support::{KINDS, bits, cold, feed, tokens, twin};

/// Names the folder in which a test, run again as a child, plays its other part.
const CHILD: &str = "CHASKI_TEST_CHILD";

fn run_again(test: &str, folder: &Path) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("state::{test}"), "--nocapture"]).env(CHILD, folder);
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn holding(model: &Model, text: &[u32]) -> Context {
    let mut context = Context::new(model).unwrap();
    feed(&mut context, 0, text);
    context
}

#[test]
fn a_new_process_resumes_with_the_same_bits() {
    let text = tokens(0, 150);
    if let Some(folder) = std::env::var_os(CHILD) {
        for name in KINDS {
            let mut context = holding(&twin(name), &text[..100]);
            context.fork(0, 5).unwrap();
            feed(&mut context, 5, &text[100..140]);
            context.save_state(StatePart::All, Path::new(&folder).join(name)).unwrap();
        }
        return;
    }
    let folder = TempDir::new().unwrap();
    assert!(run_again("a_new_process_resumes_with_the_same_bits", folder.path()).wait().unwrap().success());
    for name in KINDS {
        let (model, path) = (twin(name), folder.path().join(name));
        let mut context = Context::new(&model).unwrap();
        context.load_state(StatePart::All, &path).unwrap();
        assert_eq!(context.state_size(StatePart::All).unwrap() as u64, path.metadata().unwrap().len());
        for (id, len) in [(0, 100), (5, 140)] {
            assert_eq!(context.tokens(id), &text[..len]);
            assert_eq!(bits(&feed(&mut context, id, &text[len..])), bits(&cold(&model, &text)), "{name}");
        }
        assert_eq!(context.counters().prompt_tokens, 50 + 10);
        #[cfg(unix)]
        assert_eq!(
            std::os::unix::fs::PermissionsExt::mode(&path.metadata().unwrap().permissions()) & 0o077,
            0
        );
    }
}

#[test]
fn a_kill_during_a_save_leaves_the_old_file_or_the_new() {
    let (model, texts) = (twin("llama"), [tokens(0, 500), tokens(1, 700)]);
    if let Some(folder) = std::env::var_os(CHILD) {
        for context in texts.map(|text| holding(&model, &text)).iter().cycle().take(10_000) {
            context.save_state(StatePart::All, Path::new(&folder).join("state")).unwrap();
            eprintln!("saved");
        }
        return;
    }
    let folder = TempDir::new().unwrap();
    for round in 0..8 {
        let mut child = run_again("a_kill_during_a_save_leaves_the_old_file_or_the_new", folder.path());
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "saved");
        std::thread::sleep(Duration::from_micros(700 * round));
        child.kill().unwrap();
        child.wait().unwrap();
        let mut context = Context::new(&model).unwrap();
        context.load_state(StatePart::All, folder.path().join("state")).unwrap();
        assert!(texts.iter().any(|text| text == context.tokens(0)));
    }
}

#[test]
fn state_that_is_cut_damaged_or_anothers_is_refused_and_the_live_state_stays() {
    let (model, live) = (twin("qwen35"), tokens(1, 70));
    let bytes = holding(&model, &tokens(0, 70)).state_bytes(StatePart::All).unwrap();
    let mut context = holding(&model, &live);
    let mut refusal = |bytes: &[u8]| match context.read_state(StatePart::All, bytes) {
        Err(Error::BadState(problem)) => problem,
        other => panic!("{other:?}"),
    };
    for at in (0..120).chain((120..bytes.len()).step_by(bytes.len() / 60)).chain([bytes.len() - 1]) {
        assert_eq!(refusal(&bytes[..at]), "is cut short");
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        refusal(&damaged);
    }
    assert!(
        refusal(&holding(&twin("qwen35moe"), &live).state_bytes(StatePart::All).unwrap())
            .contains("another model")
    );
    let coarse =
        Context::with_options(&model, ContextOptions { kv: KvType::Q8_0, ..ContextOptions::default() })
            .unwrap();
    assert!(refusal(&coarse.state_bytes(StatePart::All).unwrap()).contains("KV type"));
    assert!(
        refusal(&holding(&model, &live).state_bytes(StatePart::Sequence(0)).unwrap())
            .contains("one sequence")
    );
    assert_eq!(bits(&feed(&mut context, 0, &[9])), bits(&cold(&model, &[&live[..], &[9]].concat())));
}

#[test]
fn the_recent_part_takes_a_sequence_back_without_running_it_again() {
    for name in ["gemma3", "qwen35"] {
        let (model, text, recent) = (twin(name), tokens(0, 400), StatePart::Recent(0));
        let mut context = holding(&model, &text[..200]);
        let bytes = context.state_bytes(recent).unwrap();
        assert!(bytes.len() < context.state_size(StatePart::Sequence(0)).unwrap());
        feed(&mut context, 0, &text[200..]);
        context.read_state(recent, &bytes[..]).unwrap();
        assert_eq!(
            bits(&feed(&mut context, 0, &[5])),
            bits(&cold(&model, &[&text[..200], &[5]].concat())),
            "{name}"
        );
        assert_eq!(context.counters().prompt_tokens, 400);
        assert!(matches!(
            holding(&model, &tokens(1, 400)).read_state(recent, &bytes[..]),
            Err(Error::BadState(_))
        ));
    }
}
