//! The public vocabularies give their published ids.

use std::fs;

use chaski_formats::ModelFiles;
use chaski_text::{Encode, Tokenizer};

use crate::support::{cases, public_vocabulary};

#[test]
fn every_public_vocabulary_gives_its_ids() {
    let Some(folder) = cases("vocab") else { return };
    let mut checked = 0;
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let Ok(texts) = fs::read_to_string(path.with_added_extension("inp")) else { continue };
        let lines = fs::read_to_string(path.with_added_extension("out")).unwrap();
        let tokenizer = Tokenizer::load(&ModelFiles::open(&path).unwrap()).unwrap();
        for (text, line) in texts.split("\n__ggml_vocab_test__\n").zip(lines.lines()) {
            let expected: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(tokenizer.encode(text, Encode::default()).unwrap(), expected, "{path:?} on {text:?}");
            checked += 1;
        }
    }
    assert!(checked >= 6 * 40, "only {checked} texts were checked");
}

#[test]
fn a_long_run_of_one_character_survives_a_round_trip() {
    for name in ["llama-spm", "gpt-2", "falcon", "deepseek-coder"] {
        let Some(tokenizer) = public_vocabulary(name) else { return };
        for c in ["a", " ", "7", "語"] {
            let text = c.repeat(200_000);
            let ids = tokenizer.encode(&text, Encode::default()).unwrap();
            assert!(tokenizer.decode(&ids) == text, "{name} on {c:?}");
        }
    }
}
