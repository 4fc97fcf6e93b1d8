//! What happens to text around the model: normalising, splitting into words, and the frame of
//! special tokens. The `tokenizers` crate supplies each step.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::{Value, json};
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::piece_normalizers::{Metaspace, PrependScheme, WhitespaceMatch};
use tokenizers::pipeline::{
    Model, Normalizer, PieceNormalizer, PostProcessor, PreTokenize, PreTokenizer, normalize_all,
};

use super::charsmap;
use crate::{Error, Result};

pub(super) struct Rules {
    /// Owns the steps. Its vocabulary is empty.
    pipeline: tokenizers::Tokenizer,
    /// Whether single digits are joined in threes, from the right. As a regex this takes quadratic time.
    thousands: bool,
}

impl Rules {
    pub fn new(
        normalizers: Vec<Normalizer>,
        metaspace: Option<Metaspace>,
        words: PreTokenizer,
        thousands: bool,
        frames: PostProcessor,
    ) -> Result<Self> {
        let no_model = Model::WordLevel(WordLevel::builder().build().map_err(Error::bad_tokenizer)?);
        let spaces = metaspace.map(PieceNormalizer::Metaspace);
        let (added, roles) = Default::default();
        let pipeline = tokenizers::Tokenizer::from_parts(
            added,
            normalizers,
            spaces,
            words,
            no_model,
            frames,
            None,
            roles,
            None,
            None,
        );
        Ok(Self { pipeline, thousands })
    }

    /// Reads the steps of a `tokenizer.json` in canonical form.
    pub fn from_json(mut steps: Value) -> Result<Self> {
        steps["model"] = json!({"type": "WordLevel", "vocab": {}, "unk_token": ""});
        let pipeline = tokenizers::from_json(&steps.to_string()).map_err(Error::bad_tokenizer)?;
        for normalizer in pipeline.get_normalizers() {
            if let Normalizer::Precompiled(precompiled) = normalizer {
                precompiled.charsmap().map(charsmap::check).transpose()?;
            }
        }
        Ok(Self { pipeline, thousands: false })
    }

    pub fn frames(&self) -> &PostProcessor {
        self.pipeline.get_post_processor()
    }

    pub fn charsmap(&self) -> Option<&[u8]> {
        self.pipeline.get_normalizers().iter().find_map(|step| match step {
            Normalizer::Precompiled(precompiled) => precompiled.charsmap(),
            _ => None,
        })
    }

    pub fn normalize<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        normalize_all(self.pipeline.get_normalizers(), text).map_err(Error::bad_tokenizer)
    }

    pub fn adds_leading_space(&self) -> bool {
        self.pipeline.get_normalizers().iter().any(|step| matches!(step, Normalizer::Prepend(_)))
            || matches!(self.pipeline.get_piece_normalizer(),
                Some(PieceNormalizer::Metaspace(rule)) if rule.prepend() != PrependScheme::Never)
    }

    /// Writes spaces as the vocabulary spells them, with one in front if the model wants it.
    pub fn mark_spaces<'a>(&self, text: &'a str, opens_input: bool) -> Cow<'a, str> {
        match self.pipeline.get_piece_normalizer() {
            Some(PieceNormalizer::Metaspace(rule)) => write_metaspaces(rule, text, opens_input).into(),
            Some(PieceNormalizer::PrefixSpace(_)) if !text.starts_with(' ') => format!(" {text}").into(),
            _ => text.into(),
        }
    }

    pub fn words<'a>(&self, text: &'a str) -> Result<impl Iterator<Item = &'a str> + use<'a>> {
        let mut spans = Vec::new();
        let splitter = self.pipeline.get_pre_tokenizer();
        splitter.pre_tokenize(text, &mut Default::default(), &mut spans).map_err(Error::bad_tokenizer)?;
        let mut words: Vec<_> = spans.into_iter().map(|span| span.range()).collect();
        if self.thousands {
            words = join_thousands(text, &words);
        }
        Ok(words.into_iter().map(|word| &text[word]))
    }
}

fn join_thousands(text: &str, words: &[Range<usize>]) -> Vec<Range<usize>> {
    let is_digit = |word: &Range<usize>| text[word.clone()].starts_with(char::is_numeric);
    let groups = words.chunk_by(|a, b| is_digit(a) && is_digit(b)).flat_map(|run| run.rchunks(3).rev());
    groups.map(|group| group[0].start..group[group.len() - 1].end).collect()
}

fn write_metaspaces(rule: &Metaspace, text: &str, opens_input: bool) -> String {
    let mark = rule.delimiter().to_string();
    let prepends = match rule.prepend() {
        PrependScheme::Always => true,
        PrependScheme::First => opens_input,
        _ => false,
    };
    let prefix =
        |word: &str, wanted: bool| if wanted && !word.starts_with(&mark) { mark.as_str() } else { "" };
    if rule.whitespace_match() == WhitespaceMatch::AnyUnicode {
        let words = text.split_whitespace().enumerate();
        words.flat_map(|(index, word)| [prefix(word, prepends || index > 0), word]).collect()
    } else {
        let text = text.replace(' ', &mark);
        [prefix(&text, prepends), &text].concat()
    }
}
