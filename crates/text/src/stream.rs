//! Turns the bytes of generated tokens into text that is safe to show.

use std::mem;

/// Text released by a [`TextStream`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    /// The new text, often empty. It never holds any part of the stop string that ends it.
    pub text: String,
    /// The stop string that ended the stream, if this chunk ended it.
    pub stop: Option<String>,
}

/// An incremental detokenizer with stop strings.
///
/// The chunks join to the same text however the bytes are cut: that of
/// [`String::from_utf8_lossy`], up to the stop string that is complete first.
#[derive(Clone, Debug, Default)]
pub struct TextStream {
    stops: Vec<String>,
    /// The start of a character whose other bytes have not arrived.
    partial: Vec<u8>,
    /// Text that may be the start of a stop string.
    held: String,
    skip_space: bool,
    stopped: bool,
}

impl TextStream {
    /// A stream that ends at the first of `stops`. Empty stop strings are ignored.
    pub fn new(stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let stops = stops.into_iter().map(Into::into).filter(|stop| !stop.is_empty()).collect();
        Self { stops, ..Self::default() }
    }

    pub(crate) fn skipping_first_space(self, skip_space: bool) -> Self {
        Self { skip_space, ..self }
    }

    /// Adds the bytes of a token. After a stop string, all further bytes are ignored.
    pub fn push(&mut self, mut bytes: &[u8]) -> Chunk {
        if self.stopped || bytes.is_empty() {
            return Chunk::default();
        }
        if mem::take(&mut self.skip_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        self.partial.extend_from_slice(bytes);
        self.decode(self.partial.len() - unfinished_length(&self.partial));
        self.cut_at_stop().unwrap_or_else(|| {
            let held = self.held.split_off(self.start_of_possible_stop());
            Chunk { text: mem::replace(&mut self.held, held), stop: None }
        })
    }

    /// Releases what was held back. A character that was cut short becomes U+FFFD.
    pub fn finish(&mut self) -> Chunk {
        self.decode(self.partial.len());
        self.cut_at_stop().unwrap_or_else(|| Chunk { text: mem::take(&mut self.held), stop: None })
    }

    fn decode(&mut self, length: usize) {
        self.held.push_str(&String::from_utf8_lossy(&self.partial[..length]));
        self.partial.drain(..length);
    }

    fn cut_at_stop(&mut self) -> Option<Chunk> {
        // Choosing by where a match ends makes the result independent of the tokens' sizes.
        let (start, stop) = (self.stops.iter())
            .filter_map(|stop| Some((self.held.find(stop.as_str())?, stop)))
            .min_by_key(|&(start, stop)| (start + stop.len(), start))?;
        self.stopped = true;
        self.partial.clear();
        self.held.truncate(start);
        Some(Chunk { text: mem::take(&mut self.held), stop: Some(stop.clone()) })
    }

    fn start_of_possible_stop(&self) -> usize {
        (self.held.char_indices().map(|(start, _)| start))
            .find(|&start| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..])))
            .unwrap_or(self.held.len())
    }
}

/// How many of the last bytes could still become a character.
fn unfinished_length(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    match str::from_utf8(tail) {
        Err(error) if error.error_len().is_none() => tail.len(),
        _ => 0,
    }
}
