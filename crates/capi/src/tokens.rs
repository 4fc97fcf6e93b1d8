//! Between text and tokens.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use chaski::text::{Encode, Tokenizer};

use crate::args::{Buffer, array, give, given, utf8};
use crate::model::ChaskiModel;
use crate::status::{ChaskiStatus, Result, guard};

/// Stands for a special token that a model does not have.
pub const CHASKI_NO_TOKEN: u32 = 0xFFFF_FFFF;

/// A model's tokens. Its pointer lasts as long as the model's handle.
#[repr(C)]
pub struct ChaskiVocabulary {
    /// One more than the highest id.
    pub size: usize,
    /// The token that begins a text, or CHASKI_NO_TOKEN.
    pub bos: u32,
    /// The token that ends a text, or CHASKI_NO_TOKEN.
    pub eos: u32,
    /// All the tokens that end a text or a turn.
    pub end_tokens: *const u32,
    /// How many of those there are.
    pub end_token_count: usize,
}

/// The model's tokenizer, if it has all of `tokens`.
fn tokenizer_of<'a>(model: Option<&'a ChaskiModel>, tokens: &[u32]) -> Result<&'a Tokenizer> {
    Ok(given(model, "model")?.0.tokenizer_for(tokens)?)
}

/// Gives the size of a model's vocabulary, and its special tokens.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_model_vocabulary(
    model: Option<&ChaskiModel>,
    vocabulary: Option<&mut MaybeUninit<ChaskiVocabulary>>,
) -> ChaskiStatus {
    give(vocabulary, "vocabulary", || {
        let tokenizer = tokenizer_of(model, &[])?;
        Ok(ChaskiVocabulary {
            size: tokenizer.vocab_size(),
            bos: tokenizer.bos().unwrap_or(CHASKI_NO_TOKEN),
            eos: tokenizer.eos().unwrap_or(CHASKI_NO_TOKEN),
            end_tokens: tokenizer.end_tokens().as_ptr(),
            end_token_count: tokenizer.end_tokens().len(),
        })
    })
}

/// Tokenizes `length` bytes of text. `add_special` adds what the model wants around a whole text,
/// such as BOS. `parse_special` turns the spelling of a control token into its id: leave it off for
/// users' text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_tokenize(
    model: Option<&ChaskiModel>,
    text: *const c_char,
    length: usize,
    add_special: bool,
    parse_special: bool,
    tokens: *mut u32,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    guard(|| {
        let buffer = Buffer::new(tokens, capacity, needed, "tokens")?;
        let text = utf8(array(text.cast(), length, "text")?, "text")?;
        buffer.fill(&tokenizer_of(model, &[])?.encode(text, Encode { add_special, parse_special })?)
    })
}

/// Gives the text of some tokens, with U+FFFD for a broken character. `needed` counts the NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_detokenize(
    model: Option<&ChaskiModel>,
    tokens: *const u32,
    count: usize,
    text: *mut c_char,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    guard(|| {
        let buffer = Buffer::new(text.cast(), capacity, needed, "text")?;
        let tokens = array(tokens, count, "tokens")?;
        buffer.fill_text(tokenizer_of(model, tokens)?.decode(tokens))
    })
}

/// Gives the bytes that one token stands for. They may be part of a character, have no NUL after
/// them, and last as long as the model's handle.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_token_bytes(
    model: Option<&ChaskiModel>,
    token: u32,
    bytes: Option<&mut MaybeUninit<*const c_char>>,
    length: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    give(bytes, "bytes", || {
        let spelling = tokenizer_of(model, &[token])?.token_bytes(token);
        given(length, "length")?.write(spelling.len());
        Ok(spelling.as_ptr().cast())
    })
}
