//! Writes a folder's tokenizer as GGUF keys. Those name a few known rules where `tokenizer.json`
//! can state any, so the keys are read back and must encode a hard text as the folder does.

use chaski_formats::{Metadata, ModelFiles, Strings, Value};

use super::bpe::{Bpe, Order};
use super::families::{Family, PROBE};
use super::vocabulary::{Kind, METASPACE};
use super::{Encode, Model, Parts, Tokenizer, gguf};
use crate::special_tokens::NAMES;
use crate::{Error, Result, chat};

/// Adds the tokenizer and chat templates of a folder to the metadata of its model, whose table of
/// embeddings has `rows` rows.
pub fn export_tokenizer(files: &ModelFiles, rows: usize, metadata: &mut Metadata) -> Result<()> {
    let tokenizer = Tokenizer::load(files)?;
    let architecture: String = metadata.get("general.architecture")?.unwrap_or_default();
    let mut keys = Keys { metadata, parts: &tokenizer.parts, rows, architecture };
    keys.add_tokens()?;
    keys.add_rules()?;
    keys.add_roles();

    let written = gguf::load(keys.metadata, tokenizer.special_tokens().clone())?;
    let mut unknown_ends = tokenizer.end_tokens().iter().filter(|&&id| !written.is_end(id));
    for (role, &id) in ["eot", "eom"].into_iter().zip(&mut unknown_ends) {
        keys.set_id(role, Some(id));
    }
    if unknown_ends.next().is_some() {
        return Err(unwritable("it has too many end tokens"));
    }
    let after_token = tokenizer.decode(tokenizer.eos().as_slice()) + "a  b";
    for text in [PROBE, &PROBE[1..], &after_token] {
        let options = Encode { add_special: true, parse_special: true };
        if written.encode(text, options)? != tokenizer.encode(text, options)? {
            return Err(unwritable("none of GGUF's kinds of tokenizer gives the same ids"));
        }
    }

    if let Some(source) = chat::template_source(files, "default")? {
        metadata.insert("tokenizer.chat_template", source);
    }
    if let Some(source) = chat::template_source(files, "tool_use")? {
        metadata.insert("tokenizer.chat_template.tool_use", source);
        let others: Vec<String> = metadata.get("tokenizer.chat_templates")?.unwrap_or_default();
        metadata.insert("tokenizer.chat_templates", [others, vec!["tool_use".into()]].concat());
    }
    Ok(())
}

fn unwritable(cause: &str) -> Error {
    Error::bad_tokenizer(format!("it cannot be written as GGUF, because {cause}"))
}

struct Keys<'a> {
    metadata: &'a mut Metadata,
    parts: &'a Parts,
    rows: usize,
    architecture: String,
}

impl Keys<'_> {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.metadata.insert(format!("tokenizer.ggml.{name}"), value);
    }

    fn set_id(&mut self, role: &str, id: Option<u32>) {
        if let Some(id) = id.filter(|&id| (id as usize) < self.rows) {
            self.set(&format!("{role}_token_id"), id);
        }
    }

    fn unknown(&self) -> Option<u32> {
        let named = || self.parts.vocabulary.id(self.parts.special_tokens.get("unk_token")?);
        match &self.parts.model {
            Model::Bpe(model) => model.fallback.unknown,
            Model::Unigram(model) => model.fallback.unknown,
            Model::WordPiece(_) => named(),
        }
    }

    /// There is one token for each row. Control tokens past the rows, such as an image's, are dropped.
    fn add_tokens(&mut self) -> Result<()> {
        let Parts { vocabulary, raw, normalized, model, .. } = self.parts;
        if vocabulary
            .ids()
            .skip(self.rows)
            .any(|id| !matches!(vocabulary.kind(id), Kind::Control | Kind::Unused))
        {
            let (tokens, rows) = (vocabulary.len(), self.rows);
            return Err(unwritable(&format!("it has {tokens} tokens, and the model has {rows}")));
        }
        let mut is_added = vec![false; self.rows.max(vocabulary.len())];
        raw.tokens.iter().chain(&normalized.tokens).for_each(|token| is_added[token.id as usize] = true);
        let (mut tokens, mut types, unknown) = (Strings::default(), Vec::<i32>::new(), self.unknown());
        for id in 0..self.rows as u32 {
            let spelling = vocabulary.spelling(id);
            let code = match vocabulary.kind(id) {
                Kind::Control if unknown == Some(id) => 2,
                Kind::Control => 3,
                Kind::Added => 4,
                // llama.cpp prints an added token as it is spelled.
                Kind::Normal if is_added[id as usize] && !spelling.contains(METASPACE) => 4,
                Kind::Normal => 1,
                Kind::Unused => 5,
                Kind::Byte => 6,
            };
            match (code, model) {
                (5, _) => tokens.push(&format!("[PAD{id}]")),
                (1, Model::WordPiece(_)) => {
                    let text = String::from_utf8_lossy(vocabulary.bytes(id));
                    tokens.push(&text.replace(' ', METASPACE.encode_utf8(&mut [0; 4])));
                }
                _ => tokens.push(spelling),
            }
            types.push(code);
        }
        self.set("tokens", tokens);
        self.set("token_type", types);
        Ok(())
    }

    fn add_rules(&mut self) -> Result<()> {
        let rules = &self.parts.rules;
        let changes = |text: &str| Ok::<_, Error>(rules.normalize(text)? != text);
        match &self.parts.model {
            Model::Bpe(model) if model.byte_ids.is_some() => {
                let nfc = changes("e\u{301}")?;
                let (name, family) = Family::recognise(rules, model.whole_words, nfc, &self.architecture)?
                    .ok_or_else(|| unwritable("no tokenizer.ggml.pre splits text as it does"))?;
                self.set("model", "gpt2");
                self.set("pre", name);
                if nfc != family.nfc {
                    self.set("normalizer.nfc", nfc);
                }
                self.add_merges(model);
            }
            Model::Bpe(model) if self.architecture == "gemma4" => {
                self.set("model", "gemma4");
                self.add_merges(model);
                self.add_space_rules();
            }
            Model::Bpe(model) => {
                // The earlier a token's first merge, the higher its score.
                let mut scores = vec![-1e9; self.rows];
                for (rank, (.., id)) in merges(model).into_iter().enumerate().rev() {
                    scores[id as usize] = -(rank as f32);
                }
                self.set("model", "llama");
                self.set("scores", scores as Vec<f32>);
                self.add_space_rules();
            }
            Model::Unigram(model) => {
                let scores = (0..self.rows).map(|id| model.scores.get(id).map_or(0.0, |&score| score as f32));
                self.set("model", "t5");
                self.set("scores", scores.collect::<Vec<_>>());
                if let Some(map) = rules.charsmap() {
                    self.set("precompiled_charsmap", map.to_vec());
                }
                let words = |text| {
                    Ok::<_, Error>(rules.words(&rules.mark_spaces(&rules.normalize(text)?, true))?.count())
                };
                self.set("remove_extra_whitespaces", words("a   b")? == words("a b")?);
                self.add_space_rules();
            }
            Model::WordPiece(_) => {
                self.set("model", "bert");
                self.set("normalizer.lowercase", changes("A")?);
                self.set("normalizer.strip_accents", changes("é")?);
            }
        }
        Ok(())
    }

    fn add_merges(&mut self, model: &Bpe) {
        let spell = |id| self.parts.vocabulary.spelling(id);
        let lines =
            merges(model).into_iter().map(|(left, right, _)| format!("{} {}", spell(left), spell(right)));
        self.set("merges", lines.collect::<Strings>());
    }

    fn add_space_rules(&mut self) {
        let rules = &self.parts.rules;
        self.set("add_space_prefix", rules.adds_leading_space());
        let prepends = |opens_input| rules.mark_spaces("a", opens_input).starts_with(METASPACE);
        if prepends(true) {
            self.set("metaspace.prepend_scheme", if prepends(false) { "always" } else { "first" });
        }
    }

    fn add_roles(&mut self) {
        let Parts { vocabulary, roles, rules, special_tokens, model, .. } = self.parts;
        for (name, role) in NAMES {
            self.set_id(role, special_tokens.get(name).and_then(|spelling| vocabulary.id(spelling)));
        }
        self.set_id("unknown", self.unknown());
        let frame = rules.frames().single();
        let [open, close] =
            [&frame.prefix, &frame.suffix].map(|run| run.first().map(|(token, _)| token.id()));
        self.set_id("bos", open.or(roles.bos));
        self.set_id("eos", close.or(roles.eos));
        self.set("add_bos_token", open.is_some());
        self.set("add_eos_token", close.is_some());
        if self.architecture.contains("bert") {
            self.set("add_sep_token", !matches!(model, Model::WordPiece(_)));
        }
        if !roles.suppressed.is_empty() {
            self.set("suppress_tokens", roles.suppressed.iter().map(|&id| id as i32).collect::<Vec<_>>());
        }
    }
}

/// The two tokens of each merge and its result, earliest first.
fn merges(model: &Bpe) -> Vec<(u32, u32, u32)> {
    let Order::Listed(merges) = &model.order else { return Vec::new() };
    let mut merges: Vec<_> = merges.iter().collect();
    merges.sort_unstable_by_key(|(_, merge)| merge.rank);
    merges.into_iter().map(|(&(left, right), merge)| (left, right, merge.id)).collect()
}
