//! Every token's spelling, bytes and kind, in a few flat arrays.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::Result;
use crate::error::check_limit;

const MAX_TOKENS: usize = 1 << 22;
const MAX_SPELLING: usize = 512 << 20;

/// SentencePiece's stand-in for a space.
pub(super) const METASPACE: char = '▁';

pub(super) fn check_size(tokens: usize) -> Result<()> {
    check_limit("the number of tokens in the vocabulary", tokens, MAX_TOKENS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Normal,
    /// Text that is matched whole, before words are split.
    Added,
    Control,
    /// One byte, spelled as `<0x0A>`.
    Byte,
    Unused,
}

/// How a vocabulary spells its normal tokens.
#[derive(Clone, Copy)]
pub(super) enum Alphabet<'a> {
    /// One printable character for each byte: see [`printable`].
    ByteLevel,
    /// Plain text, with [`METASPACE`] for a space.
    Metaspace,
    /// Plain text, with a prefix on the pieces that do not start a word.
    Continuation(&'a str),
}

pub(super) struct Vocabulary {
    spellings: String,
    bytes: Vec<u8>,
    /// Where each token starts in `spellings` and `bytes`, and then where the last one ends.
    spelling_starts: Vec<u32>,
    byte_starts: Vec<u32>,
    kinds: Vec<Kind>,
    ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Vocabulary {
    /// Takes the tokens in the order of their ids.
    pub fn new<'a>(
        tokens: impl ExactSizeIterator<Item = (&'a str, Kind)>,
        alphabet: Alphabet,
    ) -> Result<Self> {
        check_size(tokens.len())?;
        let mut table = Self {
            spellings: String::new(),
            bytes: Vec::new(),
            spelling_starts: vec![0],
            byte_starts: vec![0],
            kinds: Vec::with_capacity(tokens.len()),
            ids: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
        };
        for (spelling, kind) in tokens {
            table.spellings.push_str(spelling);
            check_limit("the vocabulary's size in bytes", table.spellings.len(), MAX_SPELLING)?;
            append_bytes(spelling, kind, alphabet, &mut table.bytes);
            table.spelling_starts.push(table.spellings.len() as u32);
            table.byte_starts.push(table.bytes.len() as u32);
            table.kinds.push(kind);
        }
        table.ids = table.index();
        Ok(table)
    }

    fn index(&self) -> HashTable<u32> {
        let mut ids = HashTable::with_capacity(self.len());
        let hash = |&id: &u32| self.hasher.hash_one(self.spelling(id));
        for id in self.ids().filter(|&id| self.kind(id) != Kind::Unused) {
            ids.entry(hash(&id), |&other| self.spelling(other) == self.spelling(id), hash).or_insert(id);
        }
        ids
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn ids(&self) -> Range<u32> {
        0..self.len() as u32
    }

    pub fn kind(&self, id: u32) -> Kind {
        self.kinds.get(id as usize).copied().unwrap_or(Kind::Unused)
    }

    pub fn spelling(&self, id: u32) -> &str {
        &self.spellings[span(&self.spelling_starts, id)]
    }

    pub fn bytes(&self, id: u32) -> &[u8] {
        &self.bytes[span(&self.byte_starts, id)]
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(spelling), |&id| self.spelling(id) == spelling).copied()
    }

    /// Like [`Self::id`], among the tokens that text may turn into: never a control token.
    pub fn text_id(&self, spelling: &str) -> Option<u32> {
        self.id(spelling).filter(|&id| matches!(self.kind(id), Kind::Normal | Kind::Added))
    }
}

fn span(starts: &[u32], id: u32) -> Range<usize> {
    match starts.get(id as usize..) {
        Some(&[start, end, ..]) => start as usize..end as usize,
        _ => 0..0,
    }
}

fn append_bytes(spelling: &str, kind: Kind, alphabet: Alphabet, bytes: &mut Vec<u8>) {
    let mut push = |c: char, byte: Option<u8>| match byte {
        Some(byte) => bytes.push(byte),
        None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
    };
    match (kind, alphabet) {
        (Kind::Unused, _) => {}
        (Kind::Byte, _) => bytes.extend(spelled_byte(spelling)),
        (Kind::Control, _) | (Kind::Added, Alphabet::ByteLevel) => {
            bytes.extend_from_slice(spelling.as_bytes())
        }
        (Kind::Normal, Alphabet::ByteLevel) => spelling.chars().for_each(|c| push(c, printed_byte(c))),
        (_, Alphabet::Metaspace) => spelling.chars().for_each(|c| push(c, (c == METASPACE).then_some(b' '))),
        (_, Alphabet::Continuation(prefix)) => {
            let continued = spelling.strip_prefix(prefix);
            bytes.extend(continued.is_none().then_some(b' '));
            bytes.extend_from_slice(continued.unwrap_or(spelling).as_bytes());
        }
    }
}

/// The byte that `<0x0A>` and the like stand for.
pub(super) fn spelled_byte(spelling: &str) -> Option<u8> {
    let digits = spelling.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// GPT-2's character for a byte: itself where Latin-1 shows it, else the next one from U+0100.
pub(super) fn printable(byte: u8) -> char {
    let moved = match byte {
        0x00..=0x20 => byte,
        0x7F..=0xA0 => byte - 0x7F + 0x21,
        0xAD => 0x43,
        _ => return byte.into(),
    };
    char::from_u32(0x100 + u32::from(moved)).expect("U+0100 to U+0143 are characters")
}

fn printed_byte(c: char) -> Option<u8> {
    match u32::from(c) {
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        code => u8::try_from(code).ok(),
    }
}

/// What stands for characters that are not in the vocabulary.
#[derive(Default)]
pub(super) struct Fallback {
    pub unknown: Option<u32>,
    /// Whether one `unknown` covers a whole run of such characters.
    pub fuse: bool,
    /// Whether to spell them with byte tokens, where those exist.
    pub bytes: bool,
}

impl Fallback {
    /// Appends the ids for `text`, in a word whose ids start at `ids[word_start]`.
    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, word_start: usize, ids: &mut Vec<u32>) {
        let byte_id = |byte| vocabulary.id(&format!("<0x{byte:02X}>"));
        if let Some(bytes) =
            self.bytes.then(|| text.bytes().map(byte_id).collect::<Option<Vec<_>>>()).flatten()
        {
            ids.extend(bytes);
        } else if !(self.fuse && ids[word_start..].last().copied() == self.unknown) {
            ids.extend(self.unknown);
        }
    }
}
