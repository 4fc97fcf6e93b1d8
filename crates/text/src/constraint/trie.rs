//! A tokenizer, as llguidance sees it.

use std::sync::Arc;

use llguidance::ParserFactory;
use llguidance::api::ParserLimits;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};

use crate::{Encode, Error, Result, Tokenizer};

/// The tries over one vocabulary, which all its grammars share.
pub(crate) struct Trie {
    pub(super) factory: ParserFactory,
}

impl Trie {
    pub(super) fn of(tokenizer: &Tokenizer) -> Result<&Self> {
        tokenizer.trie.get_or_init(|| Self::new(tokenizer)).as_ref().map_err(Error::bad_tokenizer)
    }

    fn new(tokenizer: &Tokenizer) -> Result<Self, String> {
        let ends = tokenizer.end_tokens();
        let end = *ends.first().ok_or("it has no end token, which a constraint needs")?;
        let word = |id| match tokenizer.is_control(id) || tokenizer.is_end(id) {
            true => [&[TokTrie::SPECIAL_TOKEN_MARKER], tokenizer.token_bytes(id)].concat(),
            false => tokenizer.token_bytes(id).to_vec(),
        };
        let words: Vec<_> = (0..tokenizer.vocab_size() as u32).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, end), &words).with_eos_tokens(ends);
        let vocabulary: TokEnv = Arc::new(Vocabulary { trie, tokenizer: tokenizer.without_trie() });
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|error| error.to_string())?;
        *factory.quiet().limits_mut() = limits();
        Ok(Self { factory })
    }
}

pub(super) fn limits() -> ParserLimits {
    ParserLimits {
        // GBNF that must be read a character at a time costs a few items for each node of the trie.
        step_max_items: 4_000_000,
        max_items_in_row: 20_000,
        step_lexer_fuel: 1_000_000,
        // These would quote the caller's text.
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

struct Vocabulary {
    trie: TokTrie,
    tokenizer: Tokenizer,
}

impl Vocabulary {
    /// The ids that the model is used to for `text` in the middle of a reply, if they spell it exactly.
    fn usual_ids(&self, text: &str) -> Option<Vec<u32>> {
        // A line of its own takes the space that SentencePiece puts before a text.
        let lead = if self.tokenizer.adds_leading_space() { "\n" } else { "" };
        let mut ids = self.tokenizer.encode(&format!("{lead}{text}"), Encode::default()).ok()?;
        let (mut rest, mut first) = (text.as_bytes(), ids.len());
        while !rest.is_empty() {
            first = first.checked_sub(1)?;
            rest = rest.strip_suffix(self.trie.token(ids[first]))?;
        }
        Some(ids.split_off(first))
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            self.usual_ids(text).unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}
