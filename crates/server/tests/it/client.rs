//! A server on a free port of this machine, and requests to it.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::thread::JoinHandle;

use chaski_server::{Config, Server, Source, StartError};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use ureq::http::{HeaderMap, Request};

use crate::script::{Script, card};

pub const CHAT: &str = "/v1/chat/completions";

/// Every route that writes text, with the least that it needs.
pub fn generating_routes(text: &str) -> [(&'static str, Value); 9] {
    [
        (CHAT, chat(text)),
        ("/v1/completions", json!({"prompt": text, "max_tokens": 1000})),
        ("/v1/responses", json!({"input": text})),
        ("/v1/messages", chat(text)),
        ("/api/chat", with(chat(text), json!({"stream": false}))),
        ("/api/generate", json!({"prompt": text, "stream": false})),
        ("/completion", json!({"prompt": text})),
        ("/infill", json!({"input_prefix": text})),
        ("/", json!({"inputs": text})),
    ]
}

pub fn chat(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}]})
}

pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// The strings at `pointer` in each event, joined.
pub fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }

    /// The message of an error with this status, in any protocol's shape.
    #[track_caller]
    pub fn error(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        let error = &self.json()["error"];
        error.as_str().or(error["message"].as_str()).unwrap().to_owned()
    }

    /// The JSON events of a stream.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{}", self.text);
        let lines = self.text.lines().map(|line| line.strip_prefix("data: ").unwrap_or(line));
        lines.filter(|line| line.starts_with('{')).map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub struct Served {
    pub script: Script,
    pub address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Result<(), StartError>>>,
}

impl Served {
    /// One model, which says `reply`.
    pub fn saying(reply: &str) -> Self {
        let served = Self::with_config(Config::default());
        served.script.say(reply);
        served
    }

    pub fn with_config(config: Config) -> Self {
        Self::with_models(config, |script| vec![script.source(card("tiny"))])
    }

    pub fn with_models(config: Config, models: impl FnOnce(&Script) -> Vec<Source>) -> Self {
        let script = Script::new();
        let server = Server::bind("127.0.0.1:0", models(&script), config).unwrap();
        let (address, (stop, stopped)) = (server.address(), oneshot::channel());
        let thread = std::thread::spawn(|| server.run_until(async { stopped.await.or(Ok(())) }));
        Self { script, address, stop: Some(stop), thread: Some(thread) }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let reply = if method == "POST" {
            agent.run(request.body(body).unwrap())
        } else {
            agent.run(request.body(()).unwrap())
        };
        let (head, mut body) = reply.unwrap().into_parts();
        let text = String::from_utf8(body.with_config().read_to_vec().unwrap()).expect("valid UTF-8");
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], b"")
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &[], body.to_string().as_bytes())
    }

    pub fn stream(&self, path: &str, body: Value) -> Vec<Value> {
        self.post(path, with(body, json!({"stream": true}))).events()
    }

    /// Sends a request and reads nothing.
    pub fn open(&self, path: &str, body: &Value) -> TcpStream {
        let body = body.to_string();
        let mut socket = self.open_head(path, &format!("Content-Length: {}", body.len()));
        socket.write_all(body.as_bytes()).unwrap();
        socket
    }

    pub fn open_head(&self, path: &str, header: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).unwrap();
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{header}\r\n\r\n");
        socket.write_all(head.as_bytes()).unwrap();
        socket
    }

    pub fn stop(&mut self) -> Result<(), StartError> {
        self.stop.take();
        self.thread.take().map_or(Ok(()), |thread| thread.join().unwrap())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
