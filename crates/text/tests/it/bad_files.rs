//! Unsupported and damaged tokenizers are refused with their cause.

use chaski_formats::Value;
use chaski_text::Tokenizer;
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

#[test]
fn a_bad_gguf_key_is_named() {
    let cases: [(_, _, Value, _); 8] = [
        ("qwen2", "pre", "quechua".into(), "the pre-tokenizer \"quechua\" is not supported"),
        ("qwen2", "model", "rwkv".into(), "the tokenizer model \"rwkv\" is not supported"),
        ("qwen2", "merges", vec!["a zzz"].into(), "the merge of \"a\" and \"zzz\" names a missing token"),
        ("qwen2", "merges", vec!["ab"].into(), "the merge \"ab\" is not two tokens"),
        ("qwen2", "token_type", vec![1].into(), "tokenizer.ggml.token_type has 1 entries"),
        ("qwen2", "tokens", 7.into(), "tokenizer.ggml.tokens is 7"),
        ("sentencepiece", "scores", vec![0.5f32].into(), "tokenizer.ggml.scores has 1 entries"),
        ("unigram", "precompiled_charsmap", vec![255u8; 8].into(), "its character map is damaged"),
    ];
    for (name, key, value, cause) in cases {
        let error =
            from_metadata(tiny_metadata(name).with(format!("tokenizer.ggml.{key}"), value)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_special_id_outside_the_vocabulary_means_none() {
    for id in [Value::from(-1), Value::from(u32::MAX)] {
        let tokenizer =
            from_metadata(tiny_metadata("llama3").with("tokenizer.ggml.bos_token_id", id)).unwrap();
        assert_eq!((tokenizer.bos(), tokenizer.encode("", FULL).unwrap()), (None, vec![]));
    }
}

#[test]
fn a_bad_tokenizer_json_is_explained() {
    let load = |text: &str| {
        with_folder("qwen2", &[("tokenizer.json", text)], Tokenizer::load).unwrap_err().to_string()
    };
    assert!(load("{\"model\": {").contains("tokenizer.json is damaged"));
    let cases = [
        ("/model/vocab/a", json!(u32::MAX), "the number of tokens in the vocabulary is"),
        ("/model/end_of_word_suffix", json!("</w>"), "\"</w>\" is not supported"),
        ("/normalizer/type", json!("Quipu"), "Quipu"),
    ];
    for (place, value, cause) in cases {
        let mut layout = json_data("tokenizers/qwen2/tokenizer.json");
        *layout.pointer_mut(place).unwrap() = value;
        let error = load(&layout.to_string());
        assert!(error.contains(cause), "{error}");
    }
    let mut layout = json_data("tokenizers/unigram/tokenizer.json");
    layout["normalizer"]["precompiled_charsmap"] = json!("AAAAAA==");
    let error =
        with_folder("unigram", &[("tokenizer.json", &layout.to_string())], Tokenizer::load).unwrap_err();
    assert!(error.to_string().contains("its character map is damaged"), "{error}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_character_map_is_refused_or_usable(place in any::<prop::sample::Index>(), byte: u8) {
        let key = "tokenizer.ggml.precompiled_charsmap";
        let metadata = tiny_metadata("unigram");
        let mut map: Vec<u8> = metadata.require(key).unwrap();
        *place.get_mut(&mut map) = byte;
        let text = "ﬁne Ａ e\u{301}\u{a0}\t\n＜＞ 語 az09";
        match from_metadata(metadata.with(key, map)) {
            Ok(tokenizer) => prop_assert!(tokenizer.encode(text, FULL).is_ok()),
            Err(error) => prop_assert!(error.to_string().contains("character map")),
        }
    }
}
