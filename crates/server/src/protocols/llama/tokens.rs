//! `/tokenize`, `/detokenize` and `/apply-template`.

use chaski::text::Encode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::{Call, off_thread};
use crate::error::{ApiError, Result};
use crate::http::{Answer, named_errors};
use crate::models::Need;
use crate::protocols::openai::Conversation;
use crate::protocols::shapes::required;
use crate::protocols::tgi::TokenSpans;

#[derive(Deserialize, JsonSchema)]
pub(super) struct TokenizeRequest {
    model: Option<String>,
    content: Option<String>,
    /// In place of `content`, asks for TGI's reply, with special tokens added.
    inputs: Option<String>,
    add_special: Option<bool>,
    /// True unless it is turned off.
    parse_special: Option<bool>,
    with_pieces: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Tokenized {
    Ids { tokens: Vec<u32> },
    Pieces { tokens: Vec<TokenPiece> },
    Spans(TokenSpans),
}

#[derive(Serialize, JsonSchema)]
pub(super) struct TokenPiece {
    id: u32,
    piece: Piece,
}

/// Bytes only for a token that is not whole characters.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Piece {
    Text(String),
    Bytes(Vec<u8>),
}

pub(super) async fn tokenize(call: Call, request: TokenizeRequest) -> Result<Answer<Tokenized>> {
    let for_tgi = request.content.is_none();
    let text = required(request.content.or(request.inputs), "content")?;
    let model = call.app.catalog.lease(request.model.as_deref(), Need::Any).await?;
    let tokenized = off_thread(move || {
        let tokenizer = model.tokenizer();
        let add_special = request.add_special.unwrap_or(for_tgi);
        let ids = tokenizer
            .encode(&text, Encode { add_special, parse_special: request.parse_special != Some(false) })?;
        let piece = |&id: &u32| {
            let text = String::from_utf8(tokenizer.token_bytes(id).to_vec());
            TokenPiece { id, piece: text.map_or_else(|error| Piece::Bytes(error.into_bytes()), Piece::Text) }
        };
        Ok(match request.with_pieces {
            _ if for_tgi => Tokenized::Spans(TokenSpans::new(tokenizer, ids, text)),
            Some(true) => Tokenized::Pieces { tokens: ids.iter().map(piece).collect() },
            _ => Tokenized::Ids { tokens: ids },
        })
    });
    tokenized.await.map(Answer::Whole)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct DetokenizeRequest {
    model: Option<String>,
    tokens: Vec<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Detokenized {
    content: String,
}

pub(super) async fn detokenize(call: Call, request: DetokenizeRequest) -> Result<Answer<Detokenized>> {
    let model = call.app.catalog.lease(request.model.as_deref(), Need::Any).await?;
    let size = model.tokenizer().vocab_size();
    if let Some(id) = request.tokens.iter().find(|&&id| id as usize >= size) {
        return Err(ApiError::invalid(format!(
            "token {id} is not in the model's vocabulary of {size} tokens"
        )));
    }
    off_thread(move || Ok(Detokenized { content: model.tokenizer().decode(&request.tokens) }.into())).await
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct TemplateRequest {
    model: Option<String>,
    #[serde(flatten, deserialize_with = "named_errors")]
    conversation: Conversation,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Templated {
    prompt: String,
    /// The prompt's ids, in which a control token that a message only spells is still text.
    tokens: Vec<u32>,
}

pub(super) async fn apply_template(call: Call, request: TemplateRequest) -> Result<Answer<Templated>> {
    let input = request.conversation.into_input()?;
    let model = call.app.catalog.lease(request.model.as_deref(), Need::Generate).await?;
    off_thread(move || {
        let tokens = input.tokens(&model, &call.app.defaults)?;
        Ok(Templated { prompt: model.tokenizer().decode(&tokens), tokens }.into())
    })
    .await
}
