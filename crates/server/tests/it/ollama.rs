//! Ollama's routes.

use serde_json::{Value, json};

use crate::client::{Served, chat, joined, with};
use crate::script::CONTEXT;
use crate::tools::{REPLY, arguments, with_tool};

#[test]
fn it_streams_lines_by_default_with_whole_calls() {
    let server = Served::saying(REPLY);
    let reply = server.post("/api/chat", with_tool());
    assert_eq!(reply.headers["content-type"], "application/x-ndjson");
    let lines: Vec<Value> = reply.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        [joined(&lines, "/message/thinking"), joined(&lines, "/message/content")],
        ["Hmm, ü.", "Sure."]
    );
    let calls =
        lines.iter().filter_map(|line| line.pointer("/message/tool_calls/0/function/arguments").cloned());
    assert_eq!(calls.collect::<Vec<_>>(), arguments());
    let (last, earlier) = lines.split_last().unwrap();
    assert!(earlier.iter().all(|line| line["done"] == false));
    let ending = json!([last["done"], last["done_reason"], last["eval_count"], last["eval_duration"]]);
    assert_eq!(ending, json!([true, "stop", REPLY.len() + 1, 2_000_000_000]));
}

#[test]
fn a_reply_goes_back_unchanged() {
    let server = Served::saying(REPLY);
    let mut body = with(with_tool(), json!({"stream": false}));
    let message = server.post("/api/chat", body.clone()).ok()["message"].clone();
    let result = json!({"role": "tool", "tool_name": "write", "content": "done"});
    body["messages"].as_array_mut().unwrap().extend([message, result]);
    server.post("/api/chat", body).ok();
    assert!(
        server
            .script
            .last_prompt()
            .contains(r#""arguments": {"code": "007"}}</tool_call><|im_end|><|im_start|>tool"#)
    );
}

#[test]
fn generate_uses_the_template_unless_raw() {
    let server = Served::saying("abc");
    let body = json!({"prompt": "hi", "stream": false, "options": {"num_predict": 2, "num_ctx": 8}});
    let reply = server.post("/api/generate", with(body.clone(), json!({"system": "s", "think": false}))).ok();
    assert_eq!([&reply["response"], &reply["done_reason"]], ["ab", "length"]);
    let expected = "<s><|im_start|>system\ns<|im_end|><|im_start|>user\nhi<|im_end|><|im_start|>assistant\n<think></think>";
    assert_eq!(server.script.last_prompt(), expected);
    server.post("/api/generate", with(body, json!({"raw": true}))).ok();
    assert_eq!(server.script.last_prompt(), "<s>hi");
}

#[test]
fn an_empty_request_only_loads() {
    let server = Served::saying("abc");
    assert_eq!(server.post("/api/generate", json!({"model": "tiny"})).ok()["done_reason"], "load");
    assert_eq!(server.post("/api/chat", with(chat(""), json!({"messages": []}))).ok()["done_reason"], "load");
}

#[test]
fn show_gives_what_editors_size_their_requests_by() {
    let shown = Served::saying("").post("/api/show", json!({"name": "tiny:latest"})).ok();
    assert_eq!(shown["model_info"]["general.architecture"], "llama");
    assert_eq!(shown["model_info"]["llama.context_length"], CONTEXT);
    assert_eq!(shown["capabilities"], json!(["completion", "embedding", "rerank", "tools", "thinking"]));
}
