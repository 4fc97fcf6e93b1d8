//! The inputs of embedders and rerankers, as tokens.

use chaski_text::{Encode, Pair, Tokenizer};

use crate::error::require;
use crate::{Error, Model, Result};

/// Something to embed or rank. Control tokens that a text spells stay text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EmbedInput {
    /// A text, which gets the model's special tokens around it.
    Text(String),
    /// Token ids, used as they are.
    Tokens(Vec<u32>),
    /// Two texts that are already tokenized and framed.
    Pair(Pair),
    /// A query and a document, framed as the model wants them.
    Texts(String, String),
}

impl From<&str> for EmbedInput {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for EmbedInput {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<String> for EmbedInput {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<u32>> for EmbedInput {
    fn from(tokens: Vec<u32>) -> Self {
        Self::Tokens(tokens)
    }
}

/// An input's tokens, and how many were cut to fit the context. The frame's closing tokens stay.
pub(super) fn tokenize(
    model: &Model,
    input: EmbedInput,
    context: usize,
    truncate: bool,
) -> Result<(Pair, usize)> {
    let tokenizer = model.tokenizer();
    let single = |ids| Pair { ids, segments: Vec::new() };
    let mut closing = None;
    let mut pair = match input {
        EmbedInput::Text(text) => {
            single(tokenizer.encode(&text, Encode { add_special: true, parse_special: false })?)
        }
        EmbedInput::Tokens(ids) => single(ids),
        EmbedInput::Pair(pair) => pair,
        EmbedInput::Texts(query, document) => match &model.info().description().rank_prompt {
            Some(template) => {
                let (ids, after) = fill_template(tokenizer, template, &query, &document)?;
                closing = Some(after);
                single(ids)
            }
            None => tokenizer.encode_pair(&query, &document)?,
        },
    };
    let tokens = pair.ids.len();
    require!([0, tokens].contains(&pair.segments.len()), "a pair must have a segment for each token");
    if tokens <= context {
        return Ok((pair, 0));
    }
    if !truncate {
        return Err(Error::PromptTooLong { tokens, context });
    }
    let closing = closing.unwrap_or(usize::from(tokenizer.is_control(pair.ids[tokens - 1]))).min(context);
    let cut = context - closing..tokens - closing;
    if !pair.segments.is_empty() {
        pair.segments.drain(cut.clone());
    }
    pair.ids.drain(cut);
    Ok((pair, tokens - context))
}

/// The ids of a reranker's prompt, and how many of them follow the document.
fn fill_template(
    tokenizer: &Tokenizer,
    template: &str,
    query: &str,
    document: &str,
) -> Result<(Vec<u32>, usize)> {
    let parts = template
        .split_once("{query}")
        .and_then(|(before, rest)| Some((before, rest.split_once("{document}")?)));
    let unusable =
        || Error::Unsupported("the model's rerank template needs {query} and then {document}".into());
    let (before, (between, after)) = parts.ok_or_else(unusable)?;
    let encode =
        |text: &str, parse_special| tokenizer.encode(text, Encode { add_special: false, parse_special });
    let (texts, closing) = ([query, between, document].concat(), encode(after, true)?);
    let plain = encode(&texts, false)?;
    // Only a text that spells a control token has to be tokenized apart from its frame.
    let ids = match plain == encode(&texts, true)? {
        true => encode(&[before, &texts, after].concat(), true)?,
        false => {
            let middle = [encode(query, false)?, encode(between, true)?, encode(document, false)?].concat();
            [encode(before, true)?, middle, closing.clone()].concat()
        }
    };
    Ok((ids, closing.len()))
}
