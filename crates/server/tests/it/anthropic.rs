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

/// Three turns, each with a thought, a call and its result.
fn history(edit: Value) -> Value {
    let turn = |(number, tool): (usize, &str)| {
        let id = format!("call{number}");
        [
            json!({"role": "user", "content": "go"}),
            json!({"role": "assistant", "content": [
                {"type": "thinking", "thinking": format!("thought{number}"), "signature": ""},
                {"type": "tool_use", "id": id, "name": tool, "input": {"code": format!("input{number}")}},
            ]}),
            json!({"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": id, "content": format!("{:.<125}", format!("result{number}"))},
            ]}),
        ]
    };
    let messages: Vec<_> = ["read", "write", "write"].into_iter().enumerate().flat_map(turn).collect();
    json!({"messages": messages, "context_management": {"edits": [edit]}})
}

#[test]
fn context_edits_clear_what_they_name_once_they_are_due() {
    let server = Served::saying("");
    let thinking = |more| with(json!({"type": "clear_thinking_20251015"}), more);
    let tools = |more| {
        let (trigger, keep) =
            (json!({"type": "tool_uses", "value": 2}), json!({"type": "tool_uses", "value": 1}));
        with(json!({"type": "clear_tool_uses_20250919", "trigger": trigger, "keep": keep}), more)
    };
    let tokens = |value| json!({"type": "input_tokens", "value": value});
    let cases = [
        (thinking(json!({"keep": "all"})), ""),
        (thinking(json!({"keep": {"type": "all"}})), ""),
        (thinking(json!({})), "thought0 thought1"),
        (thinking(json!({"keep": {"type": "thinking_turns", "value": 2}})), "thought0"),
        (tools(json!({})), "result0 result1"),
        (tools(json!({"trigger": null})), ""),
        (tools(json!({"trigger": tokens(100)})), "result0 result1"),
        (tools(json!({"trigger": {"type": "tool_uses", "value": 3}})), ""),
        (tools(json!({"clear_at_least": tokens(200)})), "result0 result1"),
        (tools(json!({"clear_at_least": tokens(201)})), ""),
        (tools(json!({"exclude_tools": ["read"], "clear_tool_inputs": true})), "input1 result1"),
        (tools(json!({"clear_tool_inputs": ["read"]})), "input0 result0 result1"),
    ];
    for (edit, expected) in cases {
        server.post(PATH, history(edit.clone())).ok();
        let prompt = server.script.last_prompt();
        let pieces = ["thought", "input", "result"].map(|kind| [0, 1, 2].map(|turn| format!("{kind}{turn}")));
        let gone: Vec<_> = pieces.concat().into_iter().filter(|piece| !prompt.contains(piece)).collect();
        assert_eq!(gone.join(" "), expected, "{edit}");
    }

    // Each result of 125 bytes gives way to a note of 25.
    let request = history(tools(json!({})));
    let report = json!({"applied_edits": [
        {"type": "clear_tool_uses_20250919", "cleared_tool_uses": 2, "cleared_input_tokens": 200},
    ]});
    assert_eq!(server.post(PATH, request.clone()).ok()["context_management"], report);
    assert_eq!(
        server.stream(PATH, request.clone()).iter().nth_back(1).unwrap()["context_management"],
        report
    );
    let length = server.script.last_ids().len();
    assert_eq!(
        server.post("/v1/messages/count_tokens", request).ok(),
        json!({"input_tokens": length, "context_management": {"original_input_tokens": length + 200}})
    );
}

#[test]
fn what_only_anthropics_service_can_do_is_refused() {
    let server = Served::saying("");
    let cases = [
        (json!({"context_management": {"edits": [{"type": "compact_20260112"}]}}), "compact_20260112"),
        (json!({"compaction": {"type": "summarize"}}), "compaction"),
        (json!({"thread": {"type": "continue", "previous_message_id": "msg_1"}}), "thread"),
        (json!({"resumption": {"type": "enabled"}}), "resumption"),
    ];
    for (fields, named) in cases {
        assert!(server.post(PATH, with(chat("hi"), fields)).error(400).contains(named));
    }
}

#[test]
fn omitted_thinking_is_not_shown_and_still_goes_back_to_the_model() {
    let server = Served::saying("<think>Hmm, ü.</think>Sure.");
    let request = with(chat("hi"), json!({"thinking": {"type": "adaptive", "display": "omitted"}}));
    let content = server.post(PATH, request.clone()).ok()["content"].clone();
    let events = server.stream(PATH, request.clone());
    assert_eq!((&content[0]["thinking"], joined(&events, "/delta/thinking")), (&json!(""), String::new()));
    assert_eq!(content[0]["signature"], joined(&events, "/delta/signature"));
    let user = &request["messages"][0];
    server.post(PATH, json!({"messages": [user, {"role": "assistant", "content": content}, user]})).ok();
    assert!(server.script.last_prompt().contains("<think>Hmm, ü.</think>Sure."));
}

#[test]
fn a_tools_examples_reach_the_model() {
    let server = Served::saying("");
    let tool = json!({"name": "write", "description": "Writes.", "input_examples": [{"code": 7}]});
    server.post(PATH, with(chat("hi"), json!({"tools": [tool]}))).ok();
    assert!(server.script.last_prompt().contains(r#""Writes.\nExample input: {\"code\":7}""#));
}
