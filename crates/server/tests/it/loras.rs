//! Choosing adapters, on a real engine.

use chaski::{Adapter, Adapters, Engine, EngineOptions, ModelInfo};
use chaski_server::{Card, Config, LoraCard, Source};
use serde_json::{Value, json};

use crate::client::{CHAT, Served, chat, generating_routes, with};

fn test_file(name: &str) -> String {
    format!("{}/../../tests/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The twin with `first` applied, and `second` loaded at half scale.
fn served() -> Served {
    let info = ModelInfo::open(test_file("twins/llama/model.gguf")).unwrap();
    let loras = [("first", "llama", 1.0, true), ("second", "llama-second", 0.5, false)].map(
        |(name, case, scale, applied)| LoraCard {
            name: name.into(),
            path: test_file(&format!("adapters/{case}/adapter.gguf")),
            scale,
            applied,
        },
    );
    let card = Card { loras: loras.to_vec(), ..Card::new("tiny", &info) };
    let source = Source::new(card, move || {
        let adapters = loras.iter().map(|lora| (Adapter::lora(&info, &lora.path).unwrap(), lora.scale));
        let options = EngineOptions { adapters: Adapters::new(adapters)?, ..EngineOptions::default() };
        Engine::with_options(&info.load()?, options)
    });
    Served::with_models(Config::default(), |_| vec![source])
}

/// Checks the likeliest token after a recorded text against the record.
#[track_caller]
fn assert_like(server: &Served, record: &str, fields: Value) {
    let record: Value = serde_json::from_slice(&std::fs::read(test_file(record)).unwrap()).unwrap();
    let request = json!({"prompt": record["tokens"], "n_predict": 1, "n_probs": 1, "temperature": 0});
    let found = &server.post("/completion", with(request, fields)).ok()["completion_probabilities"][0];
    let wanted = &record["likeliest"].as_array().unwrap().last().unwrap()[0];
    assert_eq!(found["id"], wanted[0]);
    assert!((found["logprob"].as_f64().unwrap() - wanted[1].as_f64().unwrap()).abs() < 0.03, "{found}");
}

#[test]
fn a_request_gets_the_adapters_that_it_lists_or_names_or_else_the_usual_ones() {
    let server = served();
    let [plain, first, second] = ["twins/llama", "adapters/llama", "adapters/llama-second"]
        .map(|case| format!("{case}/expected.json"));
    assert_like(&server, &first, json!({}));
    assert_like(&server, &first, json!({"lora": []}));
    assert_like(&server, &plain, json!({"lora": [{"id": 0, "scale": 0}]}));
    assert_like(&server, &second, json!({"lora": [{"id": 1, "scale": 1}]}));

    let scales = || {
        server
            .get("/lora-adapters")
            .ok()
            .as_array()
            .unwrap()
            .iter()
            .map(|lora| lora["scale"].clone())
            .collect::<Value>()
    };
    assert_eq!(scales(), json!([1.0, 0.0]));
    assert_eq!(server.post("/lora-adapters", json!([{"id": 1, "scale": 1}])).ok(), json!({"success": true}));
    assert_eq!(scales(), json!([0.0, 1.0]));
    assert_like(&server, &second, json!({"model": "tiny"}));
    assert_like(&server, &first, json!({"model": "first"}));

    let listed = server.get("/v1/models").ok()["data"]
        .as_array()
        .unwrap()
        .iter()
        .map(|model| model["id"].clone())
        .collect::<Value>();
    assert_eq!(listed, json!(["tiny", "first", "second"]));
    let half = json!({"lora": [{"id": 1, "scale": 0.5}]});
    let reply = |fields| {
        server
            .post(CHAT, with(with(chat("hi"), json!({"max_tokens": 4, "seed": 1, "logprobs": true})), fields))
            .ok()
    };
    let named = reply(json!({"model": "second"}));
    assert_eq!((&named["model"], &named["choices"]), (&json!("second"), &reply(half.clone())["choices"]));
    let vector =
        |fields| server.post("/v1/embeddings", with(json!({"input": "hi"}), fields)).ok()["data"].clone();
    assert_eq!(vector(json!({"model": "second"})), vector(half.clone()));
    assert_ne!(vector(json!({"model": "second"})), vector(json!({})));
    let tgi = |fields| {
        let parameters = with(json!({"max_new_tokens": 4, "details": true}), fields);
        server.post("/generate", json!({"inputs": "hi", "parameters": parameters})).ok()["details"]["tokens"]
            .clone()
    };
    assert_eq!(tgi(json!({"adapter_id": "second"})), tgi(half));
}

#[test]
fn an_adapter_that_is_not_there_is_refused() {
    let server = served();
    let unknown = json!([{"id": 2, "scale": 1}]);
    for (path, body) in
        generating_routes("hi").into_iter().filter(|(path, _)| [CHAT, "/completion"].contains(path))
    {
        assert!(server.post(path, with(body, json!({"lora": unknown}))).error(400).contains("no adapter 2"));
    }
    assert!(server.post("/lora-adapters", unknown).error(400).contains("no adapter 2"));
    server.post("/lora-adapters", json!([{"id": 0, "scale": 1e300}])).error(400);
    assert_eq!(server.get("/lora-adapters").ok()[0]["scale"], 1.0);
    let both = json!({"model": "first", "lora": [{"id": 1, "scale": 1}]});
    assert!(server.post(CHAT, with(chat("hi"), both)).error(400).contains("either"));
    assert!(server.post(CHAT, with(chat("hi"), json!({"model": "../first"}))).error(400).contains(".."));
    let tgi = json!({"inputs": "hi", "parameters": {"adapter_id": "third"}});
    assert!(server.post("/generate", tgi).error(404).contains("third"));
}
