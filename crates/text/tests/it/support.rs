use std::fs;
use std::path::{Path, PathBuf};

use chaski_formats::{GgufWriter, Metadata, ModelFiles, Strings};
use chaski_text::{Constraint, Encode, Result, Tokenizer};
use proptest::prelude::Rng;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRng};
use serde_json::Value;

pub const PARSE: Encode = Encode { add_special: false, parse_special: true };
pub const FULL: Encode = Encode { add_special: true, parse_special: true };

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A folder of public test files, which are not in the repository.
pub fn cases(folder: &str) -> Option<PathBuf> {
    let root = std::env::var_os("CHASKI_CASES");
    if root.is_none() {
        eprintln!("skipped: CHASKI_CASES is not set");
    }
    Some(PathBuf::from(root?).join(folder))
}

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn json_data(name: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(data(name)).unwrap()).unwrap()
}

/// One of the models of scripts/make_tokenizer_cases.py: "qwen2" is a folder, "qwen2.gguf" a file.
pub fn tiny_files(name: &str) -> ModelFiles {
    ModelFiles::open(data("tokenizers").join(name)).unwrap()
}

pub fn tiny(name: &str) -> Tokenizer {
    Tokenizer::load(&tiny_files(name)).unwrap()
}

pub fn tiny_metadata(name: &str) -> Metadata {
    tiny_files(&format!("{name}.gguf")).metadata().clone()
}

pub fn with_gguf<T>(metadata: Metadata, read: impl FnOnce(&ModelFiles) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    GgufWriter::new(metadata).write(&path).unwrap();
    read(&ModelFiles::open(path).unwrap())
}

pub fn from_metadata(metadata: Metadata) -> Result<Tokenizer> {
    with_gguf(metadata, Tokenizer::load)
}

/// Reads a copy of a tiny folder in which these files are added or replaced.
pub fn with_folder<T>(name: &str, files: &[(&str, &str)], read: impl FnOnce(&ModelFiles) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        fs::copy(data("tokenizers").join(name).join(file), folder.path().join(file)).unwrap();
    }
    for (file, text) in files {
        fs::write(folder.path().join(file), text).unwrap();
    }
    read(&ModelFiles::open(folder.path()).unwrap())
}

/// Appends tokens of one GGUF token type to a vocabulary that has no scores.
pub fn with_tokens<'a>(
    metadata: Metadata,
    spellings: impl IntoIterator<Item = &'a str>,
    code: i32,
) -> Metadata {
    let mut tokens = metadata.require::<&Strings>("tokenizer.ggml.tokens").unwrap().clone();
    let mut types: Vec<i32> = metadata.require("tokenizer.ggml.token_type").unwrap();
    for spelling in spellings {
        tokens.push(spelling);
        types.push(code);
    }
    metadata.with("tokenizer.ggml.tokens", tokens).with("tokenizer.ggml.token_type", types)
}

pub fn with_controls<'a>(spellings: impl IntoIterator<Item = &'a str>) -> Tokenizer {
    from_metadata(with_tokens(tiny_metadata("smollm"), spellings, 3)).unwrap()
}

/// The control tokens among `ids`, spelled out and joined.
pub fn controls(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    tokenizer.decode(&ids.iter().copied().filter(|&id| tokenizer.is_control(id)).collect::<Vec<_>>())
}

/// Feeds `ids` as decoding would, each checked against the mask. Tells whether the text may end there.
pub fn walks(constraint: &Constraint, tokenizer: &Tokenizer, ids: &[u32]) -> bool {
    let mut constraint = constraint.clone();
    for &id in ids {
        let fits = constraint.accepts(&[id]) == 1;
        // Of the ways to cut forced text, the mask allows only the usual one.
        let is_masked = constraint.mask().unwrap().allows(id);
        assert!(is_masked == fits || fits && !constraint.draft().is_empty(), "token {id} of {ids:?}");
        if !fits {
            return false;
        }
        constraint.consume(id).unwrap();
    }
    constraint.mask().unwrap().allows(tokenizer.end_tokens()[0])
}

/// Whether `text` is one of a constraint's texts.
pub fn fits(constraint: &Constraint, tokenizer: &Tokenizer, text: &str) -> bool {
    walks(constraint, tokenizer, &tokenizer.encode(text, PARSE).unwrap())
}

/// Stands in for a model: takes the token that `choose` picks among those allowed, until the end.
pub fn generate(
    constraint: &Constraint,
    tokenizer: &Tokenizer,
    mut choose: impl FnMut(&[u32]) -> u32,
) -> Vec<u32> {
    let (mut constraint, mut ids) = (constraint.clone(), Vec::new());
    while !constraint.is_complete() {
        let id = choose(&constraint.mask().unwrap().iter().collect::<Vec<_>>());
        if tokenizer.is_end(id) {
            break;
        }
        constraint.consume(id).unwrap();
        ids.push(id);
        assert!(ids.len() < 5_000, "it does not end: {}", tokenizer.decode(&ids));
    }
    ids
}

/// Picks one of several things, in a way that only `seed` decides.
pub fn picker<T: Copy>(seed: u8) -> impl FnMut(&[T]) -> T {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    move |options| options[random.next_u32() as usize % options.len()]
}
