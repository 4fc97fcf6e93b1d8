//! Builds a tokenizer from GGUF keys, restoring the rules that its `tokenizer.json` had.

use chaski_formats::{Array, Metadata, Strings};
use tokenizers::SplitDelimiterBehavior;
use tokenizers::normalizers::{BertNormalizer, NFC, PrecompiledNormalizer, Prepend};
use tokenizers::piece_normalizers::{Metaspace, PrependScheme, WhitespaceMatch};
use tokenizers::pipeline::{Normalizer, PostProcessor, PreTokenizer, Template};
use tokenizers::pre_tokenizers::{BertPreTokenizer, Split};

use super::added::Added;
use super::bpe::{Bpe, Order, split_merge};
use super::families::Family;
use super::roles::{Roles, looks_like_control};
use super::rules::Rules;
use super::unigram::Unigram;
use super::vocabulary::{Alphabet, Fallback, Kind, METASPACE, Vocabulary};
use super::wordpiece::WordPiece;
use super::{Model, Tokenizer, charsmap};
use crate::{Error, Result, SpecialTokens};

/// `tokenizer.ggml.model`.
#[derive(Clone, Copy, PartialEq)]
enum Scheme {
    ByteLevel,
    SentencePiece,
    /// SentencePiece's spellings, with a list of merges.
    Gemma4,
    Unigram,
    WordPiece,
}

/// The `tokenizer.ggml` keys of a file.
struct Keys<'a> {
    metadata: &'a Metadata,
    scheme: Scheme,
    architecture: &'a str,
}

/// What a scheme makes of a vocabulary.
struct Parts {
    model: Model,
    normalizers: Vec<Normalizer>,
    metaspace: Option<Metaspace>,
    words: PreTokenizer,
    thousands: bool,
    /// Whether BOS is added when the file does not say.
    adds_bos: bool,
}

pub(super) fn load(metadata: &Metadata, special_tokens: SpecialTokens) -> Result<Tokenizer> {
    let scheme = match metadata.require("tokenizer.ggml.model")? {
        "gpt2" => Scheme::ByteLevel,
        "llama" => Scheme::SentencePiece,
        "gemma4" => Scheme::Gemma4,
        "t5" => Scheme::Unigram,
        "bert" => Scheme::WordPiece,
        other => return Err(Error::Unsupported { what: "tokenizer model", name: other.into() }),
    };
    let keys =
        Keys { metadata, scheme, architecture: metadata.get("general.architecture")?.unwrap_or_default() };
    let vocabulary = keys.vocabulary()?;
    let Parts { model, normalizers, metaspace, words, thousands, adds_bos } = match scheme {
        Scheme::ByteLevel => keys.byte_level(&vocabulary)?,
        Scheme::SentencePiece | Scheme::Gemma4 => keys.sentence_piece(&vocabulary)?,
        Scheme::Unigram => keys.unigram(&vocabulary)?,
        Scheme::WordPiece => keys.word_piece()?,
    };
    let rules = Rules::new(normalizers, metaspace, words, thousands, keys.frames(adds_bos)?)?;
    let suppressed: Vec<i64> = keys.get("suppress_tokens")?.unwrap_or_default();
    let suppressed = suppressed.into_iter().filter_map(|id| id.try_into().ok()).collect();
    let roles = Roles::new(&vocabulary, |role| declared_id(metadata, role), &[], suppressed);
    let added = vocabulary.ids().filter_map(|id| keys.added(&vocabulary, id)).collect();
    Tokenizer::assemble(vocabulary, added, rules, model, roles, special_tokens)
}

/// The token for a role such as "bos". Converters write -1 or an id past the end to mean none.
pub(crate) fn declared_id(metadata: &Metadata, role: &str) -> Option<u32> {
    let key = format!("tokenizer.ggml.{role}_token_id");
    let usual = match (metadata.get("tokenizer.ggml.model").ok()??, role) {
        ("llama", "unknown") => typed_unknown(metadata).or(Some(0)),
        ("t5", "unknown") => typed_unknown(metadata).or(Some(2)),
        ("llama", "bos") | ("t5", "eos") => Some(1),
        ("llama", "eos") => Some(2),
        ("bert", "unknown") => Some(100),
        ("bert", "cls") => declared_id(metadata, "bos").or(Some(101)),
        ("bert", "seperator") => declared_id(metadata, "eos").or(Some(102)),
        _ => None,
    };
    let tokens: &Strings = metadata.get("tokenizer.ggml.tokens").ok()??;
    metadata.get(&key).ok()?.or(usual).filter(|&id| (id as usize) < tokens.len())
}

/// XLM-RoBERTa's files mark the unknown token only by its type.
fn typed_unknown(metadata: &Metadata) -> Option<u32> {
    let Array::I32(types) = metadata.get::<&Array>("tokenizer.ggml.token_type").ok()?? else { return None };
    types.iter().position(|&code| code == 2)?.try_into().ok()
}

impl<'a> Keys<'a> {
    fn get<T: chaski_formats::FromValue<'a>>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.metadata.get(&format!("tokenizer.ggml.{name}"))?)
    }

    /// An array with an entry for each of `tokens`, or as many of `absent`.
    fn for_each_token<T>(&self, name: &str, tokens: usize, absent: T) -> Result<Vec<T>>
    where
        T: Clone + for<'any> chaski_formats::FromValue<'any>,
    {
        let values: Vec<T> = self.get(name)?.unwrap_or_else(|| vec![absent; tokens]);
        if values.len() < tokens {
            let found = values.len();
            return Err(Error::bad_tokenizer(format!(
                "tokenizer.ggml.{name} has {found} entries for {tokens} tokens"
            )));
        }
        Ok(values)
    }

    fn vocabulary(&self) -> Result<Vocabulary> {
        let tokens: &Strings = self.metadata.require("tokenizer.ggml.tokens")?;
        let types = self.for_each_token("token_type", tokens.len(), 1)?;
        let alphabet =
            if self.scheme == Scheme::ByteLevel { Alphabet::ByteLevel } else { Alphabet::Metaspace };
        Vocabulary::new(
            tokens.iter().zip(types).map(|(spelling, code)| (spelling, kind(spelling, code))),
            alphabet,
        )
    }

    /// GGUF drops the flags of added tokens, so these are the ones that the publishers set.
    fn added(&self, vocabulary: &Vocabulary, id: u32) -> Option<Added> {
        matches!(vocabulary.kind(id), Kind::Added | Kind::Control).then(|| {
            let spelling = vocabulary.spelling(id);
            let lstrip = spelling == "<mask>" && self.architecture.contains("bert");
            let rstrip =
                self.architecture == "phi3" && !["<unk>", "<s>", "<|endoftext|>"].contains(&spelling);
            Added { id, lstrip, rstrip, ..Added::default() }
        })
    }

    fn merges(&self, vocabulary: &Vocabulary) -> Result<Order> {
        let merges: &Strings = self.metadata.require("tokenizer.ggml.merges")?;
        Order::listed(vocabulary, merges.iter().map(split_merge))
    }

    fn fallback(&self) -> Fallback {
        Fallback { unknown: declared_id(self.metadata, "unknown"), fuse: true, bytes: true }
    }

    fn byte_level(&self, vocabulary: &Vocabulary) -> Result<Parts> {
        let family = match self.get("pre")? {
            None | Some("" | "default") => Family::infer(self.architecture, vocabulary),
            Some(name) => Family::named(name),
        }?;
        let nfc = self.get("normalizer.nfc")?.unwrap_or(family.nfc);
        Ok(Parts {
            model: Model::Bpe(Bpe::over_bytes(
                vocabulary,
                self.merges(vocabulary)?,
                family.whole_words,
                None,
            )),
            normalizers: nfc.then_some(Normalizer::NFC(NFC)).into_iter().collect(),
            metaspace: None,
            words: family.pre_tokenizer()?,
            thousands: family.thousands,
            adds_bos: family.adds_bos,
        })
    }

    fn sentence_piece(&self, vocabulary: &Vocabulary) -> Result<Parts> {
        let order = match self.scheme {
            Scheme::Gemma4 => self.merges(vocabulary)?,
            _ => Order::scored(&self.for_each_token("scores", vocabulary.len(), 0.0)?),
        };
        let prepends = self.get("add_space_prefix")?.unwrap_or(self.scheme != Scheme::Gemma4);
        let prepend = self.prepend_scheme()?;
        // SentencePiece's own rule, which adds a space even before a space.
        let dummy_prefix =
            (prepends && prepend.is_none()).then(|| Normalizer::Prepend(Prepend::new(METASPACE.into())));
        Ok(Parts {
            model: Model::Bpe(Bpe::over_characters(order, false, self.fallback())),
            normalizers: dummy_prefix.into_iter().collect(),
            metaspace: Some(Metaspace::new(
                METASPACE,
                prepend.unwrap_or(PrependScheme::Never),
                WhitespaceMatch::OnlySpace,
            )),
            words: PreTokenizer::None,
            thousands: false,
            adds_bos: true,
        })
    }

    fn prepend_scheme(&self) -> Result<Option<PrependScheme>> {
        Ok(match self.get("metaspace.prepend_scheme")? {
            None => None,
            Some("always") => Some(PrependScheme::Always),
            Some("first") => Some(PrependScheme::First),
            Some("never") => Some(PrependScheme::Never),
            Some(other) => return Err(Error::Unsupported { what: "prepend scheme", name: other.into() }),
        })
    }

    fn unigram(&self, vocabulary: &Vocabulary) -> Result<Parts> {
        let map: Vec<u8> = match self.get::<&Array>("precompiled_charsmap")? {
            Some(Array::I8(bytes)) => bytes.iter().map(|byte| byte.cast_unsigned()).collect(),
            _ => self.get("precompiled_charsmap")?.unwrap_or_default(),
        };
        let mut normalizers = Vec::new();
        if !map.is_empty() {
            charsmap::check(&map)?;
            normalizers.push(Normalizer::Precompiled(
                PrecompiledNormalizer::from_charsmap(&map).map_err(Error::bad_tokenizer)?,
            ));
        }
        let prepends = self.get("add_space_prefix")?.unwrap_or(true);
        let prepend = if prepends { PrependScheme::Always } else { PrependScheme::Never };
        let collapses = self.get("remove_extra_whitespaces")?.unwrap_or(false);
        let spaces = if collapses { WhitespaceMatch::AnyUnicode } else { WhitespaceMatch::OnlySpace };
        let words = Split::new(METASPACE.to_string(), SplitDelimiterBehavior::MergedWithNext, false);
        let scores = self.for_each_token("scores", vocabulary.len(), 0.0)?;
        Ok(Parts {
            model: Model::Unigram(Unigram::new(vocabulary, scores, self.fallback())),
            normalizers,
            metaspace: Some(Metaspace::new(METASPACE, self.prepend_scheme()?.unwrap_or(prepend), spaces)),
            words: PreTokenizer::Split(words.map_err(Error::bad_tokenizer)?),
            thousands: false,
            adds_bos: false,
        })
    }

    fn word_piece(&self) -> Result<Parts> {
        let lowercase = self.get("normalizer.lowercase")?.unwrap_or(true);
        let normalizer = BertNormalizer::new(true, true, self.get("normalizer.strip_accents")?, lowercase);
        Ok(Parts {
            model: Model::WordPiece(WordPiece::new(
                [&METASPACE.to_string(), ""],
                None,
                self.fallback().unknown,
            )?),
            normalizers: vec![Normalizer::Bert(normalizer)],
            metaspace: None,
            words: PreTokenizer::Bert(BertPreTokenizer),
            thousands: false,
            adds_bos: true,
        })
    }

    /// The special tokens around one text, and around two.
    fn frames(&self, adds_bos: bool) -> Result<PostProcessor> {
        let token = |role, wanted: bool| declared_id(self.metadata, role).filter(|_| wanted);
        let is_bert = self.scheme == Scheme::WordPiece;
        let adds_bos = self.get("add_bos_token")?.unwrap_or(adds_bos) || self.scheme == Scheme::Gemma4;
        let adds_eos = self.get("add_eos_token")?.unwrap_or(self.scheme == Scheme::Unigram);
        let (open, close) = match is_bert {
            true => (token("cls", true), token("seperator", true)),
            false => (token("bos", adds_bos), token("eos", adds_eos)),
        };
        // [CLS] A [SEP] B [SEP] for BERT, <s> A </s></s> B </s> for RoBERTa, else each in its own frame.
        let reopen = token("seperator", open.is_some() && close.is_some()).or(open).filter(|_| !is_bert);
        let second = u8::from(is_bert);
        let run =
            |ids: &[Option<u32>], segment: u8| ids.iter().flatten().map(|&id| (id.into(), segment)).collect();
        let single = Template { prefix: run(&[open], 0), suffix: run(&[close], 0), ..Template::default() };
        let pair = Template {
            infix: run(&[close, reopen], 0),
            suffix: run(&[close], second),
            b_type_id: Some(second),
            ..single.clone()
        };
        PostProcessor::new(single, pair).map_err(Error::bad_tokenizer)
    }
}

/// A token's kind, from its `token_type`. Older converters gave many tokens the wrong one.
fn kind(spelling: &str, code: i32) -> Kind {
    let between =
        |open, close| spelling.strip_prefix(open)?.strip_suffix(close).filter(|inside| !inside.is_empty());
    let is_padding = || between("[PAD", "]").is_some_and(|number| number.parse::<u32>().is_ok());
    let is_marker =
        || between("<|", "|>").is_some_and(|name| name.bytes().all(|c| c.is_ascii_lowercase() || c == b'_'));
    match code {
        5 => Kind::Unused,
        2..=4 if is_padding() => Kind::Unused,
        2 | 3 => Kind::Control,
        4 if looks_like_control(spelling) => Kind::Control,
        4 => Kind::Added,
        6 => Kind::Byte,
        _ if is_marker() => Kind::Control,
        _ => Kind::Normal,
    }
}
