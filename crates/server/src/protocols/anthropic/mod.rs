//! Anthropic's Messages.

mod edits;
mod reply;
mod request;

use schemars::JsonSchema;
use serde::Serialize;

use self::reply::MessageReply;
use self::request::{MessageRequest, Transcript};
use crate::app::{Call, off_thread};
use crate::error::Result;
use crate::http::{Answer, Routes, respond};
use crate::models::Need;
use crate::protocols::render::{self, Rendered};

pub fn register(routes: &mut Routes) {
    routes.post(&["/v1/messages"], "Anthropic: create a message", create);
    routes.post(&["/v1/messages/count_tokens"], "Anthropic: count a prompt's tokens", count_tokens);
    routes.post(&["/v1/messages/render"], "vLLM: the tokens of a message's prompt", render);
}

async fn create(call: Call, request: MessageRequest) -> Result<Answer<MessageReply>> {
    let stream = request.stream == Some(true);
    let (job, encoder) = request.translate(&call).await?;
    respond(call, job, stream, encoder).await
}

async fn render(call: Call, request: MessageRequest) -> Result<Answer<Rendered>> {
    let (job, _) = request.translate(&call).await?;
    render::one(call, job).await
}

#[derive(Serialize, JsonSchema)]
struct TokenCount {
    input_tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    context_management: Option<Unedited>,
}

#[derive(Serialize, JsonSchema)]
struct Unedited {
    original_input_tokens: usize,
}

async fn count_tokens(call: Call, transcript: Transcript) -> Result<Answer<TokenCount>> {
    let name = transcript.model.clone();
    let (input, _, edits) = transcript.into_edited(&call).await?;
    let model = call.app.catalog.lease(name.as_deref(), Need::Generate).await?;
    let input_tokens = off_thread(move || input.tokens(&model, &call.app.defaults)).await?.len();
    let context_management =
        edits.map(|edits| Unedited { original_input_tokens: input_tokens + edits.cleared_tokens() });
    Ok(TokenCount { input_tokens, context_management }.into())
}
