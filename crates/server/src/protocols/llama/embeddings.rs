//! `/embeddings`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::Call;
use crate::embedding::EmbedJob;
use crate::error::Result;
use crate::http::Answer;
use crate::models::LoraScale;
use crate::protocols::shapes::{Prompts, required, unnormalized};

#[derive(Deserialize, JsonSchema)]
pub(super) struct LlamaEmbeddingRequest {
    model: Option<String>,
    content: Option<Prompts>,
    /// The same as `content`.
    input: Option<Prompts>,
    /// 2 is unit length, and -1 leaves the vector as it is.
    embd_normalize: Option<i32>,
    dimensions: Option<usize>,
    lora: Option<Vec<LoraScale>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LlamaEmbedding {
    index: usize,
    /// One pooled vector, in a list.
    embedding: [Vec<f32>; 1],
}

pub(super) async fn create(
    call: Call,
    request: LlamaEmbeddingRequest,
) -> Result<Answer<Vec<LlamaEmbedding>>> {
    let job = EmbedJob {
        model: request.model,
        lora: request.lora.unwrap_or_default(),
        inputs: required(request.content.or(request.input), "content")?.into_parts()?,
        dimensions: request.dimensions,
        unnormalized: unnormalized(request.embd_normalize)?,
        ..EmbedJob::default()
    };
    let embeddings = job.run(&call).await?.embeddings.into_iter().enumerate();
    Ok(Answer::Whole(
        embeddings.map(|(index, pooled)| LlamaEmbedding { index, embedding: [pooled.values] }).collect(),
    ))
}
