//! Callers who leave or stall, a full queue, failures, starting and stopping.

use std::io::{self, Read};
use std::sync::{Mutex, mpsc};

use chaski::Error;
use chaski_server::{Config, Residency, Server, Source, limits};
use serde_json::json;

use crate::client::{CHAT, Served, chat, generating_routes, with};
use crate::script::{Happening, Script, Then, card};

pub fn read_all(mut socket: impl Read) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_caller_who_leaves_cancels_the_work_before_or_after_the_first_token() {
    let server = Served::saying("");
    for written in [&[][..], &["a", "b"]] {
        server.script.say_pieces(written, Then::Hang);
        for (path, body) in generating_routes("hi") {
            for stream in [false, true] {
                let socket = server.open(path, &with(body.clone(), json!({"stream": stream})));
                server.script.wait_for(&Happening::Submitted);
                drop(socket);
                server.script.wait_for(&Happening::StreamDropped);
            }
        }
    }
}

#[test]
fn a_full_queue_answers_429_before_any_stream_starts() {
    let server = Served::saying("");
    server.script.say_pieces(["a"], Then::Refuse);
    for (path, body) in generating_routes("hi") {
        let reply = server.post(path, with(body, json!({"stream": true})));
        assert!(reply.error(429).contains("queue"));
        assert!(reply.headers.contains_key("retry-after"));
    }
}

#[test]
fn a_failure_ends_a_stream_with_an_error_and_not_as_a_success() {
    let server = Served::saying("");
    server.script.say_pieces(["a"], Then::Fail);
    for (path, body) in generating_routes("hi") {
        assert!(server.post(path, body.clone()).error(500).contains("NaN"));
        let reply = server.post(path, with(body, json!({"stream": true})));
        let last = reply.events().pop().unwrap();
        assert!(last.get("response").unwrap_or(&last)["error"].to_string().contains("NaN"), "{path}: {last}");
        assert!(!reply.text.contains("[DONE]"));
    }
}

#[test]
fn a_reader_who_stalls_holds_up_neither_other_requests_nor_unloading() {
    let config = Config { residency: Residency { models: Some(1), bytes: None }, ..Config::default() };
    let server =
        Served::with_models(config, |script| ["a", "b"].map(|name| script.source(card(name))).into());
    // Far more than a socket's buffers hold.
    server.script.say_pieces(vec!["x".repeat(1 << 16); 400], Then::End);
    let stalled = server.open("/completion", &json!({"model": "a", "prompt": "", "stream": true}));
    server.script.wait_for(&Happening::Submitted);
    server.script.say("next");
    assert_eq!(server.post("/completion", json!({"model": "b", "prompt": ""})).ok()["content"], "next");
    assert_eq!(read_all(stalled).matches("\"stop\":false").count(), 401);
}

#[test]
fn a_stream_that_is_never_read_is_ended() {
    let server = Served::saying("");
    let filler = std::iter::repeat_n("x".repeat(1 << 16), 400);
    server.script.say_pieces(filler.chain(vec!["y".into(); limits::UNREAD_EVENTS]), Then::Hang);
    let stalled = server.open("/completion", &json!({"prompt": "", "stream": true}));
    server.script.wait_for(&Happening::StreamDropped);
    assert!(read_all(stalled).contains("was not being read"));
}

#[test]
fn stopping_tells_running_requests_and_shuts_the_engine_down() {
    let mut server = Served::saying("");
    server.script.say_pieces(["a"], Then::Hang);
    let sockets = [false, true].map(|stream| {
        let socket = server.open(CHAT, &with(chat("hi"), json!({"stream": stream})));
        server.script.wait_for(&Happening::Submitted);
        socket
    });
    server.stop().unwrap();
    for socket in sockets {
        assert!(read_all(socket).contains("shutting down"));
    }
    assert_eq!(server.script.changes(), ["-tiny"]);
}

#[test]
fn health_fails_until_the_only_model_is_loaded() {
    let (finish, finished) = mpsc::channel::<()>();
    let finished = Mutex::new(finished);
    let server = Served::with_models(Config::default(), |script| {
        let script = script.clone();
        vec![Source::new(card("slow"), move || finished.lock().unwrap().recv().map(|()| script.load("slow")))]
    });
    assert_eq!(server.get("/health").error(503), "Loading model");
    finish.send(()).unwrap();
    server.post(CHAT, chat("hi")).ok();
    assert_eq!(server.get("/health").ok(), json!({"status": "ok"}));
}

#[test]
fn the_only_model_failing_to_load_ends_the_server_with_the_cause() {
    let broken = Source::new(card("bad"), || {
        Err(Error::Device("no such luck".into())).map(|()| Script::new().load(""))
    });
    let server = Server::bind("127.0.0.1:0", vec![broken], Config::default()).unwrap();
    let error = server.run_until(std::future::pending::<io::Result<()>>()).unwrap_err();
    assert_eq!(error.to_string(), "cannot load bad: no such luck");
}

#[test]
fn metrics_count_requests_and_show_the_engine() {
    let server = Served::with_models(Config::default(), |script| vec![script.source(card("a\"b"))]);
    server.script.say("abcd");
    server.post(CHAT, chat("hi")).ok();
    server.get("/secret-path");
    let text = server.get("/metrics").text;
    let lines = [
        r#"chaski_http_requests_total{route="/v1/chat/completions",status="200"} 1"#,
        r#"chaski_http_requests_total{route="other",status="404"} 1"#,
        r#"chaski_time_to_first_token_seconds_count{model="a\"b"} 1"#,
        r#"chaski_reply_tokens_per_second_sum{model="a\"b"} 2.0"#,
        r#"chaski_requests_queued{model="a\"b"} 3"#,
        r#"vllm:num_requests_waiting{model_name="a\"b"} 3.0"#,
        r#"vllm:num_requests_running{model_name="a\"b"} 1.0"#,
        r#"vllm:kv_cache_usage_perc{model_name="a\"b"} 0.25"#,
        r#"chaski_accepted_tokens_total{model="a\"b"} 2"#,
        r#"chaski_cached_tokens_total{model="a\"b"} 7"#,
    ];
    for line in lines {
        assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
    }
}
