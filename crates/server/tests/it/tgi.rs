//! Text Generation Inference's routes.

use serde_json::json;

use crate::client::{Served, joined};
use crate::script::{BOS, CONTEXT, END};

#[test]
fn details_list_the_prompt_and_each_token() {
    let server = Served::saying("@");
    let parameters = json!({"decoder_input_details": true, "top_n_tokens": 1, "return_full_text": true});
    let reply = server.post("/generate", json!({"inputs": " ", "parameters": parameters})).ok();
    assert_eq!(reply["generated_text"], " @");
    let details = &reply["details"];
    assert_eq!(
        json!([details["finish_reason"], details["generated_tokens"], details["seed"]]),
        json!(["eos_token", 2, null])
    );
    assert_eq!(details["prefill"][0], json!({"id": BOS, "text": "<s>", "logprob": null, "special": true}));
    assert_eq!(details["prefill"][1]["logprob"], -0.125);
    assert_eq!(details["tokens"][0], json!({"id": 64, "text": "@", "logprob": -0.25, "special": false}));
    assert_eq!(json!([details["tokens"][1]["id"], details["tokens"][1]["special"]]), json!([END, true]));
    assert_eq!(details["top_tokens"][1][0]["text"], "a");
}

#[test]
fn the_last_event_has_the_summary_and_the_text_keeps_its_stop() {
    let server = Served::saying("abcd");
    let parameters = json!({"stop": ["bc"], "details": true, "temperature": 0.5, "seed": 7});
    let events = server.post("/generate_stream", json!({"inputs": "hi", "parameters": parameters})).events();
    assert_eq!(events.len(), 3);
    assert_eq!([joined(&events, "/token/text"), joined(&events, "/generated_text")], ["abc", "abc"]);
    let details =
        json!({"finish_reason": "stop_sequence", "generated_tokens": 3, "seed": 7, "input_length": 3});
    assert_eq!((&events[1]["details"], &events[2]["details"]), (&json!(null), &details));
}

#[test]
fn best_of_reports_the_other_replies() {
    let server = Served::saying("a");
    let parameters = json!({"best_of": 3, "do_sample": true, "details": true});
    let reply = server.post("/", json!({"inputs": "hi", "parameters": parameters})).ok();
    assert_eq!(reply[0]["details"]["best_of_sequences"].as_array().unwrap().len(), 2);
    assert_eq!(server.script.last_sampling().temperature, 1.0);
    server.post("/generate_stream", json!({"inputs": "hi", "parameters": parameters})).error(400);
}

#[test]
fn tokenize_gives_spans_and_info_the_limits() {
    let server = Served::saying("");
    let spans = json!([{"id": BOS, "text": "", "start": 0, "stop": 0}, {"id": 97, "text": "a", "start": 0, "stop": 1}]);
    assert_eq!(server.post("/tokenize", json!({"inputs": "a"})).ok(), spans);
    assert_eq!(server.get("/info").ok()["max_total_tokens"], CONTEXT);
}
