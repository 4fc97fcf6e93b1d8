//! `/api/embed`, and the older `/api/embeddings`.

use std::time::Instant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reply::nanoseconds;
use crate::app::Call;
use crate::embedding::EmbedJob;
use crate::error::Result;
use crate::generation::Part;
use crate::http::Answer;
use crate::protocols::shapes::Prompts;

#[derive(Deserialize, JsonSchema)]
pub(super) struct OllamaEmbedRequest {
    model: Option<String>,
    input: Option<Prompts>,
    dimensions: Option<usize>,
    /// Cuts an input that is too long for the model. True unless it is turned off.
    truncate: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct OllamaEmbeddings {
    model: String,
    embeddings: Vec<Vec<f32>>,
    total_duration: u64,
    prompt_eval_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated_tokens: Option<usize>,
}

pub(super) async fn several(call: Call, request: OllamaEmbedRequest) -> Result<Answer<OllamaEmbeddings>> {
    let began = Instant::now();
    let job = EmbedJob {
        model: request.model,
        inputs: request.input.map(Prompts::into_parts).transpose()?.unwrap_or_default(),
        dimensions: request.dimensions.filter(|&dimensions| dimensions > 0),
        truncate: request.truncate != Some(false),
        ..EmbedJob::default()
    };
    let embedded = job.run(&call).await?;
    Ok(Answer::Whole(OllamaEmbeddings {
        total_duration: nanoseconds(began.elapsed()),
        prompt_eval_count: embedded.tokens(),
        truncated_tokens: embedded.cut(),
        model: embedded.model,
        embeddings: embedded.embeddings.into_iter().map(|embedding| embedding.values).collect(),
    }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OllamaEmbeddingRequest {
    model: Option<String>,
    prompt: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct OllamaEmbedding {
    embedding: Vec<f32>,
}

pub(super) async fn one(call: Call, request: OllamaEmbeddingRequest) -> Result<Answer<OllamaEmbedding>> {
    let inputs = request.prompt.into_iter().map(|text| vec![Part::Text(text)]).collect();
    let job = EmbedJob { model: request.model, inputs, unnormalized: true, ..EmbedJob::default() };
    let embedding =
        job.run(&call).await?.embeddings.pop().map_or_else(Vec::new, |embedding| embedding.values);
    Ok(OllamaEmbedding { embedding }.into())
}
