//! Anthropic's Messages.

use serde_json::{Value, json};

use crate::client::{Served, chat, joined, with};
use crate::script::CACHED;
use crate::tools::{REPLY, arguments, permits, schema};

const PATH: &str = "/v1/messages";

fn with_tool() -> Value {
    let tools = json!([{"name": "write", "input_schema": schema(), "cache_control": {"type": "ephemeral"}}]);
    with(
        chat("hi"),
        json!({"max_tokens": 999, "tools": tools, "thinking": {"type": "enabled", "budget_tokens": 500}}),
    )
}

#[test]
fn thinking_text_and_tool_use_each_start_and_stop_once() {
    let server = Served::saying(REPLY);
    let reply = server.post(PATH, with(with_tool(), json!({"stream": true})));
    let events = reply.events();
    let named: Vec<_> = reply.text.lines().filter_map(|line| line.strip_prefix("event: ")).collect();
    assert_eq!(named.concat(), joined(&events, "/type"));
    let mut outline: Vec<_> =
        events.iter().zip(named).map(|(event, name)| (name, event["index"].as_u64())).collect();
    outline.dedup_by(|a, b| a == b && a.0 == "content_block_delta");
    let block = |index| {
        ["content_block_start", "content_block_delta", "content_block_stop"].map(|name| (name, Some(index)))
    };
    let blocks: Vec<_> = (0..4).flat_map(block).collect();
    assert_eq!(
        outline,
        [&[("message_start", None)], &blocks[..], &[("message_delta", None), ("message_stop", None)]]
            .concat()
    );

    assert_eq!(joined(&events, "/content_block/type"), "thinkingtexttool_usetool_use");
    assert_eq!([joined(&events, "/delta/thinking"), joined(&events, "/delta/text")], ["Hmm, ü.", "Sure."]);
    let inputs = joined(&events, "/delta/partial_json");
    let inputs: Vec<Value> =
        serde_json::Deserializer::from_str(&inputs).into_iter().map(Result::unwrap).collect();
    assert_eq!(inputs, arguments());
    let end = &events[events.len() - 2];
    assert_eq!(end["delta"]["stop_reason"], "tool_use");
    assert_eq!(end["usage"]["input_tokens"], server.script.last_ids().len() - CACHED);
    assert_eq!(end["usage"]["cache_read_input_tokens"], CACHED);
}

#[test]
fn a_reply_goes_back_with_its_results_and_a_system_role_is_accepted() {
    let server = Served::saying(REPLY);
    let content = server.post(PATH, with_tool()).ok()["content"].clone();
    assert_eq!([content[2]["input"].clone(), content[3]["input"].clone()], arguments());
    let results = json!([
        {"type": "tool_result", "tool_use_id": content[2]["id"], "content": [{"type": "text", "text": "done"}]},
        {"type": "tool_result", "tool_use_id": content[3]["id"], "content": "full", "is_error": true},
        {"type": "text", "text": "go on"},
    ]);
    let body = json!({
        "system": [{"type": "text", "text": "x-anthropic-billing-header: 123"}, {"type": "text", "text": "Be kind."}],
        "messages": [
            {"role": "user", "content": "hi"}, {"role": "assistant", "content": content},
            {"role": "user", "content": results}, {"role": "system", "content": "Be brief."},
        ],
    });
    let body = with(with_tool(), body);
    server.post(PATH, body.clone()).ok();
    let prompt = server.script.last_prompt();
    for piece in [
        "system\nBe kind.",
        "<think>Hmm, ü.</think>Sure.",
        "\"007\"",
        "tool\ndone",
        "tool\nError: full",
        "user\ngo on",
        "Be brief.",
    ] {
        assert!(prompt.contains(piece), "{piece} is not in {prompt}");
    }
    let counted = server.post("/v1/messages/count_tokens", body).ok();
    assert_eq!(counted["input_tokens"], server.script.last_ids().len());
}

#[test]
fn stop_reasons_name_the_cause() {
    let server = Served::saying("abc");
    let cases = [
        (json!({}), json!(["end_turn", null, "abc"])),
        (json!({"max_tokens": 2}), json!(["max_tokens", null, "ab"])),
        (json!({"stop_sequences": ["bc"]}), json!(["stop_sequence", "bc", "a"])),
    ];
    for (fields, expected) in cases {
        let reply = server.post(PATH, with(chat("hi"), fields)).ok();
        assert_eq!(
            json!([reply["stop_reason"], reply["stop_sequence"], reply["content"][0]["text"]]),
            expected
        );
    }
}

#[test]
fn thinking_is_off_by_default_and_a_last_message_of_its_own_is_continued() {
    let server = Served::saying("");
    server.post(PATH, chat("hi")).ok();
    assert!(server.script.last_prompt().ends_with("<think></think>"));
    server
        .post(
            PATH,
            json!({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{"}]}),
        )
        .ok();
    assert!(server.script.last_prompt().ends_with("assistant\n{"));
}

#[test]
fn tool_choice_any_forces_a_call() {
    let server = Served::saying("");
    server
        .post(
            PATH,
            with(with_tool(), json!({"tool_choice": {"type": "any", "disable_parallel_tool_use": true}})),
        )
        .ok();
    let call = "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"code\": \"\"}}\n</tool_call>";
    assert!(permits(&server, call));
    assert!(!permits(&server, "No.") && !permits(&server, &format!("{call}\n{call}")));
}
