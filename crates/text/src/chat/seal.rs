//! Keeps a chat's text from becoming control tokens.
//!
//! A template may trim, split, join or quote text, so looking for whole control tokens in its input
//! is not enough. Instead, a seal goes on the inner side of each bracket and bar in the input. It
//! travels with its character through whatever the template does, and breaks any control token that
//! the character lands in. The control tokens left in the output are then the template's own.

use std::collections::HashSet;
use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use crate::Tokenizer;
use crate::tokenizer::Piece;

// Both are rare, printable and caseless, so that no filter rewrites them.
pub(super) const SEAL: char = '⹊';
/// Stands on both sides of the number of a hidden character.
pub(super) const HIDDEN: char = '⹋';

/// A template may build a control token around one of these.
const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];

/// Seals the brackets and bars of `text`.
pub(super) fn seal_delimiters(text: &str) -> String {
    let mut sealed = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '<' | '[' => sealed.extend([c, SEAL]),
            '>' | ']' | '|' | '｜' => sealed.extend([SEAL, c]),
            SEAL | HIDDEN => hide(c, &mut sealed),
            _ => sealed.push(c),
        }
    }
    sealed
}

/// Seals one string of a chat. `names` are the strings that the template may compare it with.
pub(super) fn seal(text: &str, tokenizer: &Tokenizer, names: &HashSet<String>) -> String {
    let mut sealed = seal_delimiters(text);
    // Some templates put a schema's keys in brackets, which would make `<s>` out of the key "s".
    let is_control =
        |spelling: String| tokenizer.token_id(&spelling).is_some_and(|id| tokenizer.is_control(id));
    let word = sealed.trim();
    let tags = || [format!("<{word}>"), format!("</{word}>"), format!("[{word}]"), format!("[/{word}]")];
    let is_structure = ROLES.contains(&word) || names.contains(word);
    if !word.contains(' ') && !is_structure && tags().into_iter().any(is_control) {
        sealed.insert(sealed.trim_end().len(), SEAL);
    }
    // What is left has neither brackets nor bars, such as fairseq's `madeupword0000`.
    let controls: HashSet<u32> = control_tokens(&sealed, tokenizer).collect();
    for id in controls {
        let spelling = String::from_utf8_lossy(tokenizer.token_bytes(id));
        let mut hidden = String::new();
        spelling.chars().for_each(|c| hide(c, &mut hidden));
        sealed = sealed.replace(&*spelling, &hidden);
    }
    sealed
}

fn hide(c: char, sealed: &mut String) {
    write!(sealed, "{HIDDEN}{}{HIDDEN}", u32::from(c)).expect("writing to a String cannot fail");
}

pub(super) fn unseal(sealed: &str) -> String {
    let mut text = String::with_capacity(sealed.len());
    for (index, part) in sealed.split(HIDDEN).enumerate() {
        let hidden = if index % 2 == 1 { part.parse().ok().and_then(char::from_u32) } else { None };
        match hidden {
            Some(c) => text.push(c),
            None => text.extend(part.split(SEAL)),
        }
    }
    text
}

pub(crate) fn control_tokens<'a>(text: &'a str, tokenizer: &'a Tokenizer) -> impl Iterator<Item = u32> {
    tokenizer.split_at_controls(text).filter_map(|piece| match piece {
        Piece::Token(id) => Some(id),
        Piece::Text { .. } => None,
    })
}

/// Carries markup of our own through a template unsealed, as words that no caller can guess.
#[derive(Default)]
pub(crate) struct StandIns(Vec<(String, &'static str)>);

impl StandIns {
    /// The word to put into a message for `markup`.
    pub fn add(&mut self, markup: &'static str) -> String {
        if let Some((word, _)) = self.0.iter().find(|(_, known)| *known == markup) {
            return word.clone();
        }
        let word = format!("CHASKI{:016X}", RandomState::new().hash_one(markup));
        self.0.push((word.clone(), markup));
        word
    }

    pub(super) fn restore(&self, prompt: String) -> String {
        self.0.iter().fold(prompt, |prompt, (word, markup)| prompt.replace(word, markup))
    }
}
