//! `/v1/chat/completions`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Common, Conversation, Envelope, Kind, close_stream, finish_reason};
use crate::app::Call;
use crate::error::Result;
use crate::generation::{BlockKind, Delta, Generation, Input, Job, Update};
use crate::http::{Answer, Encoder, Frames, named_errors, respond};
use crate::protocols::render::{self, Rendered};
use crate::protocols::reports::{Logprob, nonempty};
use crate::protocols::shapes::{is_set, refuse};

const WHOLE: Kind = ("chatcmpl", "chat.completion");
const CHUNK: Kind = ("chatcmpl", "chat.completion.chunk");

#[derive(Deserialize, JsonSchema)]
pub(super) struct ChatRequest {
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    #[schemars(skip)]
    modalities: Option<Vec<String>>,
    #[schemars(skip)]
    audio: Option<Value>,
    #[schemars(skip)]
    moderation: Option<Value>,
    #[schemars(skip)]
    web_search_options: Option<Value>,
    #[schemars(skip)]
    verbosity: Option<String>,
    #[schemars(skip)]
    echo: Option<bool>,
    #[serde(flatten, deserialize_with = "named_errors")]
    conversation: Conversation,
    #[serde(flatten, deserialize_with = "named_errors")]
    common: Common,
}

pub(super) async fn create(call: Call, request: ChatRequest) -> Result<Answer<Envelope<ChatChoice>>> {
    let (stream, include_usage) = (request.common.streams(), request.common.includes_usage());
    respond(call, translate(request)?, stream, ChatEncoder { include_usage }).await
}

pub(super) async fn render(call: Call, request: ChatRequest) -> Result<Answer<Rendered>> {
    render::one(call, translate(request)?).await
}

fn translate(request: ChatRequest) -> Result<Job> {
    refuse([
        ("a modality other than text", request.modalities.iter().flatten().any(|kind| kind != "text")),
        ("echo in a chat", request.echo == Some(true)),
        ("audio", is_set(&request.audio)),
        ("moderation", is_set(&request.moderation)),
        ("web_search_options", is_set(&request.web_search_options)),
        ("verbosity", request.verbosity.is_some_and(|level| level != "medium")),
    ])?;
    let top = request.top_logprobs.unwrap_or(0);
    Ok(Job {
        logprobs: request.logprobs.unwrap_or(top > 0).then_some(top),
        ..request.common.into_job(vec![Input::Chat(request.conversation.into_input()?)], None)?
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ChatChoice {
    index: usize,
    message: ReplyMessage,
    logprobs: Option<ChatLogprobs>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
struct ChunkChoice {
    index: usize,
    delta: ReplyMessage,
    logprobs: Option<ChatLogprobs>,
    finish_reason: Option<&'static str>,
}

/// A reply, or in a stream what is new in it.
#[derive(Default, Serialize, JsonSchema)]
struct ReplyMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<Vec<ReplyCall>>,
}

#[derive(Serialize, JsonSchema)]
struct ReplyCall {
    /// Only in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    r#type: &'static str,
    function: ReplyFunction,
}

#[derive(Serialize, JsonSchema)]
struct ReplyFunction {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
}

#[derive(Serialize, JsonSchema)]
struct ChatLogprobs {
    content: Vec<Logprob>,
}

impl ReplyCall {
    /// The call that a block holds, if it holds one, without its arguments.
    fn start(generation: &Generation, choice: usize, block: usize) -> Option<Self> {
        let BlockKind::Call { index, name } = &generation.choices[choice].blocks[block].kind else {
            return None;
        };
        Some(Self {
            index: Some(*index),
            id: Some(generation.block_id("call", choice, block)),
            r#type: "function",
            function: ReplyFunction { name: Some(name.clone()), arguments: String::new() },
        })
    }

    /// What `update` adds to calls, with one entry a call, as the official client needs.
    fn added(generation: &Generation, update: &Update) -> Vec<Self> {
        let mut calls: Vec<Self> = Vec::new();
        for delta in &update.deltas {
            match delta {
                Delta::Open(block) => calls.extend(Self::start(generation, update.choice, *block)),
                Delta::Append(block, json) => {
                    let Some(mut more) = Self::start(generation, update.choice, *block) else { continue };
                    (more.id, more.function.name, more.function.arguments) = (None, None, json.clone());
                    match calls.last_mut().filter(|last| last.index == more.index) {
                        Some(last) => last.function.arguments.push_str(json),
                        None => calls.push(more),
                    }
                }
                Delta::Close(_) => {}
            }
        }
        calls
    }
}

struct ChatEncoder {
    include_usage: bool,
}

impl Encoder for ChatEncoder {
    type Whole = Envelope<ChatChoice>;

    fn whole(&mut self, generation: &Generation) -> Self::Whole {
        let choices = generation.choices.iter().enumerate().map(|(index, choice)| {
            let calls = choice.blocks.iter().enumerate().filter_map(|(at, block)| {
                let mut call = ReplyCall::start(generation, index, at)?;
                (call.index, call.function.arguments) = (None, block.text.clone());
                Some(call)
            });
            let tool_calls = Some(calls.collect::<Vec<_>>()).filter(|calls| !calls.is_empty());
            let message = ReplyMessage {
                role: Some("assistant"),
                content: Some(choice.text()).filter(|text| !text.is_empty() || tool_calls.is_none()),
                reasoning_content: nonempty(choice.joined(&BlockKind::Reasoning)),
                tool_calls,
            };
            let logprobs = Logprob::of(generation, &choice.tokens).map(|content| ChatLogprobs { content });
            ChatChoice { index, message, logprobs, finish_reason: finish_reason(choice) }
        });
        Envelope::new(WHOLE, generation, choices.collect()).with_usage(generation)
    }

    fn open(&mut self, generation: &Generation, out: &mut Frames) {
        for index in 0..generation.choices.len() {
            let delta =
                ReplyMessage { role: Some("assistant"), content: Some(String::new()), ..Default::default() };
            let opening = ChunkChoice { index, delta, logprobs: None, finish_reason: None };
            out.send(&Envelope::new(CHUNK, generation, vec![opening]));
        }
    }

    fn update(&mut self, generation: &Generation, update: &Update, out: &mut Frames) {
        let delta = ReplyMessage {
            role: None,
            content: nonempty(generation.added(update, &BlockKind::Text)),
            reasoning_content: nonempty(generation.added(update, &BlockKind::Reasoning)),
            tool_calls: Some(ReplyCall::added(generation, update)).filter(|calls| !calls.is_empty()),
        };
        let logprobs =
            Logprob::of(generation, generation.token(update)).map(|content| ChatLogprobs { content });
        if update.finished || !update.deltas.is_empty() || logprobs.is_some() {
            let finish_reason = finish_reason(&generation.choices[update.choice]);
            let choice = ChunkChoice { index: update.choice, delta, logprobs, finish_reason };
            out.send(&Envelope::new(CHUNK, generation, vec![choice]));
        }
    }

    fn close(&mut self, generation: &Generation, out: &mut Frames) {
        close_stream(CHUNK, self.include_usage, generation, out);
    }
}
