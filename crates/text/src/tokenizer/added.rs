//! Finds the tokens that are matched whole, before text is split into words.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::{Error, Result};

/// An added token, with the flags that `tokenizer.json` gives it.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(default)]
pub(super) struct Added {
    pub id: u32,
    /// It swallows the whitespace before it.
    pub lstrip: bool,
    /// It swallows the whitespace after it.
    pub rstrip: bool,
    /// It does not match inside a word.
    pub single_word: bool,
    /// It is looked for in the normalised text.
    pub normalized: bool,
}

pub(crate) enum Piece<'a> {
    Token(u32),
    /// Text between tokens, never empty. `first` says that no token came before it.
    Text {
        text: &'a str,
        first: bool,
    },
}

pub(super) struct Matcher {
    automaton: AhoCorasick,
    pub tokens: Vec<Added>,
}

impl Matcher {
    pub fn new(mut tokens: Vec<(Cow<str>, Added)>) -> Result<Self> {
        tokens.retain(|(spelling, _)| !spelling.is_empty());
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|(spelling, _)| spelling.as_bytes()))
            .map_err(Error::bad_tokenizer)?;
        Ok(Self { automaton, tokens: tokens.into_iter().map(|(_, token)| token).collect() })
    }

    /// Cuts `text` at the tokens that are `wanted`. The others stay in the text.
    pub fn split<'a>(
        &'a self,
        text: &'a str,
        wanted: impl Fn(u32) -> bool,
    ) -> impl Iterator<Item = Piece<'a>> {
        let cuts = self.automaton.find_iter(text).filter_map(move |found| {
            let token = self.tokens[found.pattern()];
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            let in_word = || before.ends_with(is_word_character) || after.starts_with(is_word_character);
            (wanted(token.id) && !(token.single_word && in_word())).then_some((found.range(), Some(token)))
        });
        let (mut start, mut previous) = (0, None::<Added>);
        cuts.chain([(text.len()..text.len(), None)]).flat_map(move |(range, token)| {
            let mut between = &text[start..range.start];
            if previous.is_some_and(|token| token.rstrip) {
                between = between.trim_start();
            }
            if token.is_some_and(|token| token.lstrip) {
                between = between.trim_end();
            }
            let between = (!between.is_empty()).then_some(Piece::Text { text: between, first: start == 0 });
            (start, previous) = (range.end, token);
            between.into_iter().chain(token.map(|token| Piece::Token(token.id)))
        })
    }
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
