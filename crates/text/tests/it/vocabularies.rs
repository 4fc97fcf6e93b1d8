//! The public vocabularies give their published ids.

use std::fs;

use chaski_formats::ModelFiles;
use chaski_text::{Encode, Tokenizer};

use crate::support::cases;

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
fn old_files_without_a_pre_tokenizer_load() {
    let Some(folder) = cases("vocab") else { return };
    let load = |name| Tokenizer::load(&ModelFiles::open(folder.join(name)).unwrap()).unwrap();
    let (neox, baichuan) = (load("ggml-vocab-gpt-neox.gguf"), load("ggml-vocab-baichuan.gguf"));
    let encode = |tokenizer: &Tokenizer, text| tokenizer.encode(text, Encode::default()).unwrap();
    // The ids are llama.cpp's, for GPT-NeoX with the pre-tokenizer named as "mpt".
    assert_eq!(encode(&neox, "Hello,    it's 33333 café"), [12092, 13, 50274, 262, 434, 495, 26409, 36241]);
    assert_eq!(encode(&baichuan, "Hello, 安全 🦙"), [24568, 31125, 31106, 2100, 31106, 56940]);
    // GPT-NeoX composes accents.
    assert_eq!(encode(&neox, "cafe\u{301}"), encode(&neox, "café"));
}
