//! No request is the server's fault. Each is a sound one, with fields from the route's own schema
//! set to awkward values, for a server in this process.
#![no_main]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use chaski::{Engine, EngineOptions, ModelInfo};
use chaski_server::{Card, Config, Server, Source};
use serde_json::Value;

const SOUND: &str = include_str!("../requests.json");
const AWKWARD: &str = r#"[null, true, false, 0, 1, 2, 3, -1, -2, 64, 319, 320, 511, 512, 4294967295, 4294967296,
    18446744073709551615, -9223372036854775808, 0.5, -0.5, 1e-45, 1e38, 1e308, "", " ", "a", "f", "ñ🦙", "\u0000",
    "<|im_end|>", "{}", "root ::= [a-c]+", "(", [], [[]], [""], ["a", ""], [0], [4294967295], [[1, 2], []], [[1, -1e38]],
    [1, "a"], [null], [{}], {}, {"1": 100}, {"1": false}, {"$ref": "\u0023"}, {"type": "string"}, {"enum": []}]"#;

struct Route {
    url: String,
    sound: Value,
    fields: Vec<String>,
    values: Vec<Value>,
}

static AGENT: LazyLock<ureq::Agent> =
    LazyLock::new(|| ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into());

static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let origin = start();
    let document = AGENT.get(format!("{origin}/openapi.json")).call().unwrap().into_body().read_to_vec();
    let document: Value = serde_json::from_slice(&document.unwrap()).unwrap();
    let route = |(path, sound): (String, Value)| {
        let (mut fields, mut values) = (BTreeSet::new(), serde_json::from_str(AWKWARD).unwrap());
        let schema = &document["paths"][&path]["post"]["requestBody"];
        gather(schema, &document, &mut BTreeSet::new(), &mut fields, &mut values);
        Route { url: format!("{origin}{path}"), sound, fields: fields.into_iter().collect(), values }
    };
    serde_json::from_str::<Vec<_>>(SOUND).unwrap().into_iter().map(route).collect()
});

fn start() -> String {
    let sources = ["llama", "bert", "bert-reranker"].map(|name| {
        let card = Card::new(name, &ModelInfo::open(chaski_fuzz::twin_path(name)).unwrap());
        let context = (name == "llama").then_some(512);
        let options = move || EngineOptions { context, ..EngineOptions::default() };
        Source::new(card, move || Engine::with_options(&chaski_fuzz::twin(name), options()))
    });
    let mut config = Config::default();
    config.defaults.max_tokens = Some(3);
    let server = Server::bind("127.0.0.1:0", sources.into(), config).unwrap();
    let origin = format!("http://{}", server.address());
    std::thread::spawn(|| server.run_until(std::future::pending()));
    origin
}

/// Finds the names of the fields in a schema, and the values that it lists.
fn gather(
    schema: &Value,
    document: &Value,
    seen: &mut BTreeSet<String>,
    fields: &mut BTreeSet<String>,
    values: &mut Vec<Value>,
) {
    fields.extend(schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.clone()));
    values.extend(schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")).cloned());
    let target = schema["$ref"].as_str().filter(|&target| seen.insert(target.into()));
    let parts = schema
        .as_object()
        .into_iter()
        .flat_map(|all| all.values())
        .chain(schema.as_array().into_iter().flatten());
    for part in parts.chain(target.and_then(|target| document.pointer(&target[1..]))) {
        gather(part, document, seen, fields, values);
    }
}

/// JSON pointers to a value and to everything in it.
fn places(value: &Value, own: String, all: &mut Vec<String>) {
    value.as_object().into_iter().flatten().for_each(|(key, part)| places(part, format!("{own}/{key}"), all));
    let items = value.as_array().into_iter().flatten().enumerate();
    items.for_each(|(index, part)| places(part, format!("{own}/{index}"), all));
    all.push(own);
}

fn pick<T>(choices: &[T], byte: u8) -> &T {
    &choices[usize::from(byte) % choices.len()]
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, edits)) = input.split_first() else { return };
    let route = pick(&ROUTES, choice);
    let mut body = route.sound.clone();
    for &[place, field, value] in edits.as_chunks().0.iter().take(4) {
        let mut all = Vec::new();
        places(&body, String::new(), &mut all);
        let pointer = if place < 96 { "" } else { pick(&all, place) };
        match (body.pointer_mut(pointer), pick(&route.values, value).clone()) {
            (Some(Value::Object(fields)), value) => {
                drop(fields.insert(pick(&route.fields, field).clone(), value))
            }
            (Some(Value::Array(items)), value) if field % 2 == 0 => items.push(value),
            (Some(other), value) => *other = value,
            (None, _) => {}
        }
    }
    // Only the context would end such a reply, or nothing.
    if body["context_shift"] == true {
        return;
    }
    let mut reply = AGENT.post(&route.url).send(body.to_string()).unwrap();
    let text = reply.body_mut().with_config().read_to_string().unwrap();
    assert!(!reply.status().is_server_error(), "{} {body}: {text}", route.url);
});
