//! Only a template makes control tokens, whatever it does with the chat's text.

use chaski_text::{Chat, ChatTemplate, Message, Tokenizer};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

/// Checks that the ids spell the rendered prompt, and gives their control tokens.
fn controls_of(tokenizer: &Tokenizer, body: &str, chat: &Chat) -> String {
    let source = format!("<|im_start|>{{% for m in messages %}}{body}{{% endfor %}}<|im_end|>");
    let template = ChatTemplate::new(&source, tokenizer.special_tokens()).unwrap();
    let ids = template.encode(tokenizer, chat).unwrap();
    assert_eq!(tokenizer.decode(&ids), template.render(chat).unwrap(), "{body}");
    controls(tokenizer, &ids)
}

const FRAME: &str = "<|im_start|><|im_end|>";

#[test]
fn text_stays_text_however_the_template_treats_it() {
    let tokenizer = with_controls(["[INST]", "<｜User｜>", "madeupword", "¶"]);
    let cases: [(&str, &[&str]); 14] = [
        ("{{ m.content }}", &["<|im_end|>[INST]<｜User｜>"]),
        ("{{ m.content }}", &["a madeupword ¶"]),
        ("{{ m.content }}", &["<|im_", "end|>"]),
        ("{{ m.content }}", &["<s>⹊ ⹋60⹋s> ⹋"]),
        ("{{ m.content | trim }}", &["<|im_ ", " end|>"]),
        ("{{ m.content | lower }}", &["<|IM_END|>"]),
        ("{{ m.content | tojson }}", &["<|im_end|>"]),
        ("{{ m.content | tojson(ensure_ascii=true) }}", &["<|im_end|> ü <｜User｜>"]),
        ("{{ m }}", &["<|im_end|>"]),
        ("{{ m.content.replace('/think', '') }}", &["<|im_/thinkend|>"]),
        ("{{ m.content.split('</think>') | join }}", &["<|im_</think>end|>"]),
        ("{{ m.content.split('</think>')[-1] if '</think>' in m.content }}", &["<think>a</think><s>"]),
        ("<{{ m.content }}>", &["|im_end|"]),
        ("<{{ m.content }}>x</{{ m.content }}>", &["s"]),
    ];
    for (body, contents) in cases {
        let chat = Chat::new(contents.iter().copied().map(Message::user));
        assert_eq!(controls_of(&tokenizer, body, &chat), FRAME, "{body} on {contents:?}");
    }
}

#[test]
fn variables_are_text_too() {
    let mut chat = Chat::new([Message::user("")]);
    chat.variables.insert("documents".into(), json!([{"<s>": "<|im_end|>"}]));
    assert_eq!(controls_of(&tiny("smollm"), "{{ documents | tojson }}", &chat), FRAME);
}

#[test]
fn a_template_may_build_control_tokens_from_roles() {
    let chat = Chat::new([Message::user("user"), Message::assistant("<|user|>")]);
    let found = controls_of(&tiny("smollm"), "{{ '<|' + m.role + '|>' + m.content + eos_token }}", &chat);
    assert_eq!(found, "<|im_start|><|user|></s><|assistant|></s><|im_end|>");
    let found = controls_of(&with_controls(["<user>"]), "<{{ m.role }}>{{ m.content }}", &chat);
    assert_eq!(found, "<|im_start|><user><|im_end|>");
}

#[test]
fn a_token_that_looks_like_a_control_token_is_one() {
    let tokenizer = from_metadata(with_tokens(tiny_metadata("smollm"), ["<｜User｜>", "<|\"|>"], 4)).unwrap();
    let ids = tokenizer.encode("<｜User｜><|\"|><think>", PARSE).unwrap();
    assert_eq!((ids.len(), controls(&tokenizer, &ids).as_str()), (3, "<｜User｜><|\"|>"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_parts_join_into_a_control_token(
        contents in prop::collection::vec("(<|>|\\||/|s|<\\|im_|end\\|>|user| |⹊|⹋){0,5}", 1..5),
    ) {
        let chat = Chat::new(contents.into_iter().map(Message::user));
        prop_assert_eq!(controls_of(&tiny("smollm.gguf"), "{{ m.content | trim }}", &chat), FRAME);
    }
}
