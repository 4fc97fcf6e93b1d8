//! Anthropic's Messages.

mod reply;
mod request;

use schemars::JsonSchema;
use serde::Serialize;

use self::reply::{MessageEncoder, MessageReply};
use self::request::{MessageRequest, Transcript};
use crate::app::{Call, off_thread};
use crate::error::Result;
use crate::http::{Answer, Routes, respond};
use crate::models::Need;

pub fn register(routes: &mut Routes) {
    routes.post(&["/v1/messages"], "Anthropic: create a message", create);
    routes.post(&["/v1/messages/count_tokens"], "Anthropic: count a prompt's tokens", count_tokens);
}

async fn create(call: Call, request: MessageRequest) -> Result<Answer<MessageReply>> {
    let stream = request.stream == Some(true);
    respond(call, request.into_job()?, stream, MessageEncoder).await
}

#[derive(Serialize, JsonSchema)]
struct TokenCount {
    input_tokens: usize,
}

async fn count_tokens(call: Call, transcript: Transcript) -> Result<Answer<TokenCount>> {
    let model = call.app.catalog.lease(transcript.model.as_deref(), Need::Generate).await?;
    let tokens = off_thread(move || transcript.into_input()?.0.tokens(&model, &call.app.defaults)).await?;
    Ok(TokenCount { input_tokens: tokens.len() }.into())
}
