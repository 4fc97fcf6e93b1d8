//! OpenAI's chat completions and completions.

use serde_json::json;

use crate::client::{CHAT, Served, chat, joined, with};
use crate::script::{CACHED, ids};

const COMPLETIONS: &str = "/v1/completions";

#[test]
fn content_may_come_as_parts() {
    let server = Served::saying("");
    let parts = json!([{"type": "text", "text": "a", "cache_control": {}}, {"type": "text", "text": "b"}]);
    server
        .post(
            CHAT,
            json!({"messages": [{"role": "developer", "content": "s"}, {"role": "user", "content": parts}]}),
        )
        .ok();
    let expected =
        "<s><|im_start|>system\ns<|im_end|><|im_start|>user\na\nb<|im_end|><|im_start|>assistant\n";
    assert_eq!(server.script.last_ids(), ids(expected));
}

#[test]
fn samples_share_one_prompt_in_the_counts() {
    let server = Served::saying("abcdef");
    let body = with(chat("hi"), json!({"n": 3, "max_completion_tokens": 4, "max_tokens": 1}));
    let reply = server.post(CHAT, body.clone()).ok();
    let prompt = server.script.last_ids().len();
    for index in 0..3 {
        let message = json!({"role": "assistant", "content": "abcd"});
        assert_eq!(
            reply["choices"][index],
            json!({"index": index, "message": message, "logprobs": null, "finish_reason": "length"})
        );
    }
    let usage = json!({
        "prompt_tokens": prompt, "completion_tokens": 12, "total_tokens": prompt + 12,
        "prompt_tokens_details": {"cached_tokens": CACHED}, "completion_tokens_details": {"reasoning_tokens": 0},
    });
    assert_eq!(reply["usage"], usage);
    assert_eq!(reply["timings"]["prompt_n"], prompt - CACHED);
    assert_eq!([&reply["timings"]["draft_n"], &reply["timings"]["draft_n_accepted"]], [3 * 5, 3 * 2]);

    let events = server.stream(CHAT, body.clone());
    assert!(events.iter().all(|event| event.get("usage").is_none() && event["id"] == events[0]["id"]));
    assert_eq!(joined(&events, "/choices/0/delta/role"), "assistant".repeat(3));
    let reply =
        server.post(CHAT, with(body, json!({"stream": true, "stream_options": {"include_usage": true}})));
    let last = reply.events().pop().unwrap();
    assert_eq!((&last["usage"], &last["choices"]), (&usage, &json!([])));
    assert!(reply.text.ends_with("\n\ndata: [DONE]\n\n"));
    assert_eq!(reply.headers["content-type"], "text/event-stream");
}

#[test]
fn the_last_message_is_continued_only_on_request() {
    let server = Served::saying("");
    let body = json!({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]});
    server.post(CHAT, body.clone()).ok();
    assert!(server.script.last_prompt().ends_with("b<|im_end|><|im_start|>assistant\n"));
    server.post(CHAT, with(body, json!({"continue_final_message": true}))).ok();
    assert!(server.script.last_prompt().ends_with("assistant\nb"));
}

#[test]
fn echo_scores_the_prompt_and_the_reply() {
    let server = Served::saying("@");
    let body = json!({"prompt": "é ", "echo": true, "logprobs": 1, "max_tokens": 1});
    let choice = &server.post(COMPLETIONS, body.clone()).ok()["choices"][0];
    assert_eq!(choice["text"], "é @");
    let scores = &choice["logprobs"];
    assert_eq!(scores["tokens"], json!(["<s>", "bytes:\\xc3", "bytes:\\xa9", " ", "@"]));
    assert_eq!(scores["token_logprobs"], json!([null, -0.76171875, -0.66015625, -0.125, -0.25]));
    assert_eq!(scores["top_logprobs"][4], json!({"@": -0.25, "a": -0.125}));
    assert_eq!(scores["text_offset"], json!([0, 0, 1, 1, 2]));

    let events = server.stream(COMPLETIONS, body.clone());
    assert_eq!(joined(&events, "/choices/0/text"), "é @");
    assert_eq!(&events[0]["choices"][0]["logprobs"], scores);
    let only_scored = server.post(COMPLETIONS, with(body, json!({"max_tokens": 0}))).ok();
    assert_eq!(only_scored["choices"][0]["logprobs"]["tokens"].as_array().unwrap().len(), 4);
}

#[test]
fn echo_shows_a_cut_prompt_as_it_ran() {
    let body = json!({"prompt": "abcdef", "echo": true, "truncate_prompt_tokens": 2});
    assert_eq!(Served::saying("!").post(COMPLETIONS, body).ok()["choices"][0]["text"], "ef!");
}

#[test]
fn prompts_may_be_texts_or_ids_and_choices_keep_their_order() {
    let server = Served::saying("!");
    let texts = |prompt| {
        let reply = server.post(COMPLETIONS, json!({"prompt": prompt, "echo": true, "n": 2})).ok();
        joined(reply["choices"].as_array().unwrap(), "/text")
    };
    assert_eq!(texts(json!(["a", "b"])), "a!a!b!b!");
    assert_eq!(texts(json!([[97, 98], [99]])), "ab!ab!c!c!");
    assert_eq!(texts(json!([97, "b", 99])), "abc!abc!");
    assert_eq!(server.script.last_ids(), [97, 98, 99]);
    server.post(COMPLETIONS, json!({"prompt": [97, [98]]})).error(400);
    server.post(COMPLETIONS, json!({"prompt": []})).error(400);
}

#[test]
fn a_suffix_makes_an_infilling_prompt() {
    let server = Served::saying("");
    for path in [COMPLETIONS, "/api/generate"] {
        server.post(path, json!({"prompt": "a", "suffix": "b", "stream": false})).ok();
        assert_eq!(server.script.last_ids(), ids("<s><|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"));
    }
}

#[test]
fn an_earlier_refusal_is_part_of_the_chat_and_earlier_audio_is_refused() {
    let server = Served::saying("");
    let after = |reply| json!({"messages": [{"role": "user", "content": "a"}, reply, {"role": "user", "content": "b"}]});
    server.post(CHAT, after(json!({"role": "assistant", "content": null, "refusal": "I won't."}))).ok();
    assert!(server.script.last_prompt().contains("assistant\nI won't."));
    let spoken = after(json!({"role": "assistant", "audio": {"id": "x"}}));
    assert_eq!(server.post(CHAT, spoken).error(400), "audio is not supported");
}
