//! OpenAI's Responses.

use chaski_server::limits;
use serde_json::{Value, json};

use crate::client::{Served, joined, with};
use crate::tools::{REPLY, arguments, schema};

const PATH: &str = "/v1/responses";

fn with_tool() -> Value {
    json!({"input": "hi", "tools": [{"type": "function", "name": "write", "parameters": schema()}]})
}

#[test]
fn a_stream_opens_and_closes_each_item_in_turn() {
    let server = Served::saying(REPLY);
    let events = server.stream(PATH, with_tool());
    assert!(events.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
    let mut names: Vec<_> =
        events.iter().map(|event| &event["type"].as_str().unwrap()["response.".len()..]).collect();
    names.dedup();
    let item = |inside: &str| format!("output_item.added {inside} output_item.done");
    let part = |name| item(&format!("content_part.added {name}.delta {name}.done content_part.done"));
    let call = item("function_call_arguments.delta function_call_arguments.done");
    let expected = format!(
        "created in_progress {} {} {call} {call} completed",
        part("reasoning_text"),
        part("output_text")
    );
    assert_eq!(names.join(" "), expected);

    let output = &events.last().unwrap()["response"]["output"];
    let done: Vec<_> = events
        .iter()
        .filter(|event| event["type"] == "response.output_item.done")
        .map(|event| &event["item"])
        .collect();
    assert_eq!(json!(done), *output);
    assert_eq!([&output[0]["content"][0]["text"], &output[1]["content"][0]["text"]], ["Hmm, ü.", "Sure."]);
    for (index, expected) in (2..).zip(arguments()) {
        let own: Vec<_> =
            events.iter().filter(|event| event["item_id"] == output[index]["id"]).cloned().collect();
        assert_eq!(output[index]["arguments"], joined(&own, "/delta"));
        assert_eq!(serde_json::from_str::<Value>(&joined(&own, "/delta")).unwrap(), expected);
    }
}

#[test]
fn a_stored_response_gives_the_same_prompt_as_sending_its_items_back() {
    let server = Served::saying(REPLY);
    let first = server.post(PATH, with(with_tool(), json!({"instructions": "only once"}))).ok();
    let result =
        json!({"type": "function_call_output", "call_id": first["output"][2]["call_id"], "output": "done"});
    server
        .post(PATH, with(with_tool(), json!({"previous_response_id": first["id"], "input": [result]})))
        .ok();
    let chained = server.script.last_prompt();
    assert!(chained.contains("</think>Sure.<tool_call>") && !chained.contains("only once"), "{chained}");

    let items =
        [&[json!({"role": "user", "content": "hi"})], &first["output"].as_array().unwrap()[..], &[result]]
            .concat();
    server.post(PATH, with(with_tool(), json!({"input": items}))).ok();
    assert_eq!(server.script.last_prompt(), chained);
}

#[test]
fn the_store_is_bounded_and_can_be_declined() {
    let server = Served::saying("");
    let create = |store| {
        server.post(PATH, json!({"input": "hi", "store": store})).ok()["id"].as_str().unwrap().to_owned()
    };
    let status = |id: &str| server.get(&format!("{PATH}/{id}")).status;
    assert_eq!(status(&create(false)), 404);
    let stored: Vec<_> = (0..=limits::STORED_RESPONSES).map(|_| create(true)).collect();
    assert_eq!([status(&stored[0]), status(&stored[1])], [404, 200]);
    server.send("DELETE", &format!("{PATH}/{}", stored[1]), &[], b"").ok();
    server.post(PATH, json!({"input": "hi", "previous_response_id": stored[1]})).error(404);
}

#[test]
fn the_token_limit_makes_it_incomplete() {
    let server = Served::saying("abc");
    let body = json!({"input": "hi", "max_output_tokens": 2, "include": ["message.output_text.logprobs"]});
    let events = server.stream(PATH, body);
    let last = events.last().unwrap();
    assert_eq!(last["type"], "response.incomplete");
    assert_eq!(last["response"]["incomplete_details"]["reason"], "max_output_tokens");
    assert_eq!(last["response"]["output"][0]["status"], "incomplete");
    assert_eq!(
        joined(last["response"]["output"][0]["content"][0]["logprobs"].as_array().unwrap(), "/token"),
        "ab"
    );
    let deltas: Vec<_> = events.into_iter().filter(|event| event["delta"].is_string()).collect();
    assert_eq!(joined(&deltas, "/logprobs/0/token"), "ab");
}

#[test]
fn a_function_in_a_namespace_has_one_name_for_the_model_and_two_for_the_caller() {
    let server =
        Served::saying("<tool_call>{\"name\": \"mcp__files__write\", \"arguments\": {}}</tool_call>");
    let member = json!({"type": "function", "name": "write", "description": "Saves."});
    let tools =
        json!([{"type": "namespace", "name": "mcp__files", "description": "Files.", "tools": [member]}]);
    let first = server.post(PATH, json!({"input": "hi", "tools": tools})).ok();
    let shown = r#"{"name": "mcp__files__write", "description": "Files.\n\nSaves."}"#;
    assert!(server.script.last_prompt().contains(shown), "{}", server.script.last_prompt());
    let call = &first["output"][0];
    assert_eq!([&call["namespace"], &call["name"]], ["mcp__files", "write"]);

    let result = json!({"type": "function_call_output", "call_id": call["call_id"], "output": "done"});
    let chained = json!({"previous_response_id": first["id"], "input": [result]});
    for next in [chained, json!({"input": [{"role": "user", "content": "hi"}, call, result]})] {
        server.post(PATH, with(next, json!({"tools": tools}))).ok();
        assert!(server.script.last_prompt().contains(r#"<tool_call>{"name": "mcp__files__write""#));
    }
}

#[test]
fn prewarming_runs_the_prompt_and_writes_nothing() {
    let server = Served::saying("abc");
    let reply =
        server.post("/v1/responses", json!({"input": "hi", "prompt_cache_options": {"prewarm": true}})).ok();
    assert_eq!((&reply["output"], &reply["usage"]["output_tokens"]), (&json!([]), &json!(0)));
}
