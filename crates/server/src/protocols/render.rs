//! vLLM's `/render` routes: a request's prompt as tokens, by which a router finds the replica that has it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::app::Call;
use crate::error::Result;
use crate::generation::Job;
use crate::http::Answer;

#[derive(Serialize, JsonSchema)]
pub struct Rendered {
    /// The whole prompt, before any cut.
    token_ids: Vec<u32>,
}

pub async fn all(call: Call, job: Job) -> Result<Vec<Rendered>> {
    Ok(job.prompts(call).await?.into_iter().map(|token_ids| Rendered { token_ids }).collect())
}

/// For the routes whose requests have exactly one prompt.
pub async fn one(call: Call, job: Job) -> Result<Answer<Rendered>> {
    Ok(all(call, job).await?.swap_remove(0).into())
}
