//! TGI's reply to `/tokenize`.

use std::ops::Range;

use chaski::text::Tokenizer;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::protocols::reports::character_spans;

// Entries are made as they are written: held, those of a long text take forty times its memory.
#[derive(JsonSchema)]
#[schemars(with = "Vec<TokenSpan<'static>>")]
pub struct TokenSpans {
    ids: Vec<u32>,
    spans: Vec<Range<usize>>,
    text: String,
}

/// A token and the characters of the text that it covers.
#[derive(Serialize, JsonSchema)]
struct TokenSpan<'a> {
    id: u32,
    text: &'a str,
    start: usize,
    stop: usize,
}

impl TokenSpans {
    pub fn new(tokenizer: &Tokenizer, ids: Vec<u32>, text: String) -> Self {
        Self { spans: character_spans(tokenizer, &ids, &text), ids, text }
    }
}

impl Serialize for TokenSpans {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rest = self.text.as_str();
        serializer.collect_seq(self.ids.iter().zip(&self.spans).map(|(&id, span)| {
            let text;
            (text, rest) = rest.split_at(rest.chars().take(span.len()).map(char::len_utf8).sum());
            TokenSpan { id, text, start: span.start, stop: span.end }
        }))
    }
}
