//! Reads a Hugging Face folder's `tokenizer.json`. The vocabulary and merges, which are nearly all
//! of it, are borrowed from the file's text instead of being built into a JSON tree.

use std::borrow::Cow;
use std::collections::HashMap;

use chaski_formats::ModelFiles;
use hashbrown::DefaultHashBuilder;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::added::Added;
use super::bpe::{Bpe, Order, split_merge};
use super::roles::{Roles, looks_like_control};
use super::rules::Rules;
use super::unigram::Unigram;
use super::vocabulary::{Alphabet, Fallback, Kind, Vocabulary, check_size, spelled_byte};
use super::wordpiece::WordPiece;
use super::{Model, Tokenizer};
use crate::{Error, Result, SpecialTokens};

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow)]
    model: ModelSection<'a>,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    /// The normaliser, pre-tokenizer and post-processor.
    #[serde(flatten)]
    steps: Map<String, Value>,
}

#[derive(Deserialize)]
struct ModelSection<'a> {
    r#type: Option<String>,
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    #[serde(default)]
    byte_level: bool,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    fuse_unk: bool,
    #[serde(default)]
    ignore_merges: bool,
}

#[derive(Deserialize)]
struct AddedToken {
    content: String,
    #[serde(default)]
    special: bool,
    #[serde(flatten)]
    flags: Added,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) fn load(files: &ModelFiles, special_tokens: SpecialTokens) -> Result<Tokenizer> {
    let json = (files.text_file("tokenizer.json")?)
        .ok_or_else(|| Error::bad_tokenizer(format!("{} has no tokenizer.json", files.path().display())))?;
    let File { model: section, added_tokens, steps } = parse(&json)?;
    let (rules, byte_level) = read_steps(steps, &section)?;

    let (spellings, scores) = section.spellings_and_scores()?;
    let later_prefix = section.continuing_subword_prefix.as_deref().unwrap_or_default();
    let alphabet = match section.kind() {
        "WordPiece" => Alphabet::Continuation(later_prefix),
        _ if byte_level => Alphabet::ByteLevel,
        _ => Alphabet::Metaspace,
    };
    let tokens = with_added(&spellings, &added_tokens, section.byte_fallback)?;
    let vocabulary = Vocabulary::new(tokens.into_iter(), alphabet)?;
    drop(spellings);

    let unknown = section.unk_id.or_else(|| vocabulary.id(section.unk_token.as_deref()?));
    let unknown = unknown.filter(|id| vocabulary.ids().contains(id));
    let fallback = Fallback { unknown, fuse: section.fuse_unk, bytes: section.byte_fallback };
    let model = match section.kind() {
        "BPE" => Model::Bpe(section.bpe(&vocabulary, byte_level, fallback)?),
        "Unigram" => Model::Unigram(Unigram::new(&vocabulary, scores, Fallback { fuse: true, ..fallback })),
        "WordPiece" => {
            Model::WordPiece(WordPiece::new(["", later_prefix], section.max_input_chars_per_word, unknown)?)
        }
        other => return Err(Error::Unsupported { what: "tokenizer model", name: other.into() }),
    };
    let roles = read_roles(files, &vocabulary, &special_tokens)?;
    let added = added_tokens.iter().map(|token| token.flags).collect();
    Tokenizer::assemble(vocabulary, added, rules, model, roles, special_tokens)
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Error::bad_tokenizer(format!("tokenizer.json is damaged: {error}")))
}

/// The steps around the model, and whether the model reads bytes.
fn read_steps(mut steps: Map<String, Value>, section: &ModelSection) -> Result<(Rules, bool)> {
    steps.retain(|key, _| {
        ["version", "normalizer", "piece_normalizer", "pre_tokenizer", "post_processor"]
            .contains(&key.as_str())
    });
    let mut steps = Value::Object(steps);
    steps["model"] = json!({"type": section.kind(), "vocab": {}, "byte_level": section.byte_level});
    tokenizers::canonicalize_value(&mut steps).map_err(Error::bad_tokenizer)?;
    let byte_level = steps["model"]["byte_level"] == true;
    Ok((Rules::from_json(steps)?, byte_level))
}

impl<'a> ModelSection<'a> {
    /// Old files leave the type out.
    fn kind(&self) -> &str {
        match &self.r#type {
            Some(name) => name,
            None if self.merges.is_some() => "BPE",
            None if self.continuing_subword_prefix.is_some() => "WordPiece",
            None => "Unigram",
        }
    }

    /// Both in the order of the ids. Only Unigram has scores, and a gap in the ids has no spelling.
    fn spellings_and_scores(&self) -> Result<(Vec<Text<'a>>, Vec<f64>)> {
        if self.kind() == "Unigram" {
            return Ok(parse::<Vec<(Text, f64)>>(self.vocab.get())?.into_iter().unzip());
        }
        let mut spellings = Vec::new();
        for (spelling, id) in parse::<HashMap<Text, u32, DefaultHashBuilder>>(self.vocab.get())? {
            *slot(&mut spellings, id, Text::default())? = spelling;
        }
        Ok((spellings, Vec::new()))
    }

    fn bpe(&self, vocabulary: &Vocabulary, byte_level: bool, fallback: Fallback) -> Result<Bpe> {
        let affixes = [&self.continuing_subword_prefix, &self.end_of_word_suffix];
        if let Some(affix) = affixes.into_iter().flatten().find(|affix| !affix.is_empty()) {
            return Err(Error::Unsupported { what: "BPE word affix", name: affix.clone() });
        }
        let merges = self.merges.map_or("[]", RawValue::get);
        // A merge is a pair of strings, or in older files one string.
        let order = match parse::<Vec<(Text, Text)>>(merges) {
            Ok(pairs) => {
                Order::listed(vocabulary, pairs.iter().map(|(left, right)| Ok((&*left.0, &*right.0))))
            }
            Err(_) => {
                Order::listed(vocabulary, parse::<Vec<Text>>(merges)?.iter().map(|line| split_merge(&line.0)))
            }
        }?;
        Ok(match byte_level {
            true => Bpe::over_bytes(vocabulary, order, self.ignore_merges, fallback.unknown),
            false => Bpe::over_characters(order, self.ignore_merges, fallback),
        })
    }
}

/// The entry for `id`, in a list that grows to hold it.
fn slot<T: Clone>(list: &mut Vec<T>, id: u32, gap: T) -> Result<&mut T> {
    let length = (id as usize).saturating_add(1);
    check_size(length)?;
    list.resize(list.len().max(length), gap);
    Ok(&mut list[id as usize])
}

fn with_added<'a>(
    spellings: &'a [Text],
    added: &'a [AddedToken],
    has_bytes: bool,
) -> Result<Vec<(&'a str, Kind)>> {
    let kind = |spelling: &str| match spelling {
        "" => Kind::Unused,
        _ if has_bytes && spelled_byte(spelling).is_some() => Kind::Byte,
        _ => Kind::Normal,
    };
    let mut tokens: Vec<_> = spellings.iter().map(|spelling| (&*spelling.0, kind(&spelling.0))).collect();
    for token in added {
        let entry = slot(&mut tokens, token.flags.id, ("", Kind::Unused))?;
        if token.special || looks_like_control(&token.content) {
            *entry = (&token.content, Kind::Control);
        } else if entry.0 != token.content {
            *entry = (&token.content, Kind::Added);
        }
    }
    Ok(tokens)
}

fn read_roles(files: &ModelFiles, vocabulary: &Vocabulary, special_tokens: &SpecialTokens) -> Result<Roles> {
    let configs = [files.json_file("generation_config.json")?, files.json_file("config.json")?];
    // Each config gives one id or a list.
    let configured = |key: &str| -> Vec<u32> {
        let values = configs.iter().flatten().map(|config| &config[key]);
        let ids =
            values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        ids.filter_map(|id| id.as_u64()?.try_into().ok()).filter(|id| vocabulary.ids().contains(id)).collect()
    };
    let declared = |role: &str| {
        let named = special_tokens.get(&format!("{role}_token")).and_then(|spelling| vocabulary.id(spelling));
        named.or_else(|| configured(&format!("{role}_token_id")).first().copied())
    };
    Ok(Roles::new(vocabulary, declared, &configured("eos_token_id"), configured("suppress_tokens")))
}
