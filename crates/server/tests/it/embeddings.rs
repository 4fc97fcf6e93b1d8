//! Embeddings and ranks, in each protocol's form.

use serde_json::json;

use crate::client::Served;

#[test]
fn openai_gives_floats_or_base64_and_passes_dimensions_on() {
    let server = Served::saying("");
    let reply = server.post("/v1/embeddings", json!({"input": ["a", "bb"], "dimensions": 3})).ok();
    assert_eq!(reply["data"][1], json!({"object": "embedding", "index": 1, "embedding": [2.0, 0.5, -2.0]}));
    assert_eq!(reply["usage"], json!({"prompt_tokens": 10, "total_tokens": 10}));
    let request = server.script.last_embedding();
    assert_eq!((request.dimensions, request.normalize, request.truncate), (Some(3), true, false));

    // Python: base64.b64encode(struct.pack("<3f", 1, 0.5, -2))
    let reply = server.post("/v1/embeddings", json!({"input": "a", "encoding_format": "base64"})).ok();
    assert_eq!(reply["data"][0]["embedding"], "AACAPwAAAD8AAADA");
    assert_eq!(
        server.post("/v1/embeddings", json!({"input": [1, 2]})).ok()["data"][0]["embedding"],
        json!([3.0])
    );
    server.post("/v1/embeddings", json!({"input": "a", "encoding_format": "int8"})).error(400);
}

#[test]
fn llama_server_and_ollama_have_their_own_shapes() {
    let server = Served::saying("");
    let vector = json!([1.0, 0.5, -2.0]);
    assert_eq!(
        server.post("/embeddings", json!({"content": "a"})).ok(),
        json!([{"index": 0, "embedding": [vector]}])
    );
    let reply = server.post("/api/embed", json!({"input": "a"})).ok();
    assert_eq!((&reply["embeddings"], &reply["truncated_tokens"]), (&json!([vector]), &json!(1)));
    assert_eq!(server.post("/api/embeddings", json!({"prompt": "a"})).ok(), json!({"embedding": vector}));
    assert!(!server.script.last_embedding().normalize);
}

#[test]
fn documents_come_back_best_first() {
    let server = Served::saying("");
    let documents = json!(["a", {"text": "ccccc"}, "bbb"]);
    let reply = server
        .post(
            "/v1/rerank",
            json!({"query": "q", "documents": documents, "top_n": 2, "return_documents": true}),
        )
        .ok();
    let results = reply["results"].as_array().unwrap();
    assert_eq!((results.len(), &results[0]["index"]), (2, &json!(1)));
    assert_eq!(results[1], json!({"index": 2, "relevance_score": 0.5, "document": {"text": "bbb"}}));
    let bare = server.post("/rerank", json!({"query": "q", "texts": ["a", "bb"], "raw_scores": true})).ok();
    assert_eq!(bare, json!([{"index": 1, "score": -1.0}, {"index": 0, "score": -2.0}]));
}

#[test]
fn embd_normalize_is_honoured_or_refused_on_both_routes() {
    let server = Served::saying("");
    for path in ["/v1/embeddings", "/embeddings"] {
        for (norm, normalized) in [(-1, false), (2, true)] {
            server.post(path, json!({"input": "a", "embd_normalize": norm})).ok();
            assert_eq!(server.script.last_embedding().normalize, normalized);
        }
        assert!(
            server
                .post(path, json!({"input": "a", "embd_normalize": 1}))
                .error(400)
                .contains("embd_normalize")
        );
    }
}
