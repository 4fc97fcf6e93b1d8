//! A reply reads the same whole and a character at a time, and its complete calls hold JSON objects.
#![no_main]

use std::sync::LazyLock;

use chaski::formats::ModelFiles;
use chaski::text::{Chat, ChatTemplate, Message, Reply, ReplyOptions, ReplyParser, Tokenizer};
use serde_json::json;
use serde_json::value::RawValue;

/// What tells each format's templates.
const SIGNS: [&str; 13] = [
    "<tool_call> <think>",
    "<tool_call> <parameter=",
    "<arg_key>",
    "ipython \"parameters\"",
    "[TOOL_CALLS] [THINK]",
    "[TOOL_CALLS] [ARGS]",
    "[TOOL_CALLS] [CALL_ID]",
    "<|tool_call> <channel|>",
    "<|channel|>analysis<|message|>",
    "<｜tool▁sep｜>",
    "<｜tool▁sep｜> ```json",
    "List of tools: <|im_start|>",
    "<|tool_call|> <|start_of_role|>",
];

static PARSERS: LazyLock<Vec<ReplyParser>> = LazyLock::new(|| {
    let tokenizer = Tokenizer::load(&ModelFiles::open(chaski_fuzz::twin_path("llama")).unwrap()).unwrap();
    let properties = json!({"s": {"type": "string"}, "n": {"type": ["number", "null"]}, "o": {}});
    let tools = vec![json!({"name": "f", "parameters": {"properties": properties}})];
    let chat = Chat { tools, ..Chat::new([Message::user("Go")]) };
    let parser = |signs| {
        let template = ChatTemplate::new(&format!("{{# {signs} #}}"), tokenizer.special_tokens()).unwrap();
        template.prepare(&tokenizer, &chat, &ReplyOptions::default()).unwrap().parser
    };
    SIGNS.map(parser).into()
});

fn read<'a>(mut parser: ReplyParser, pieces: impl Iterator<Item = &'a str>) -> Reply {
    let mut events: Vec<_> = pieces.flat_map(|piece| parser.push(piece)).collect();
    events.extend(parser.finish());
    events.into_iter().collect()
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    // A seed's first letter chooses its format, from A.
    let Some((&[letter], text)) = input.split_at_checked(1).map(|(first, text)| (first.as_bytes(), text))
    else {
        return;
    };
    let parser = &PARSERS[usize::from(letter.wrapping_sub(b'A')) % SIGNS.len()];
    let whole = read(parser.clone(), [text].into_iter());
    assert_eq!(whole, read(parser.clone(), text.split_inclusive(|_| true)));
    for call in whole.calls.iter().filter(|call| call.complete) {
        let is_json = serde_json::from_str::<&RawValue>(&call.arguments).is_ok();
        assert!(is_json && call.arguments.starts_with('{'), "{call:?}");
    }
});
