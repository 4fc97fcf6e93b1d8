//! What the fuzz targets share.

use std::path::{Path, PathBuf};

use chaski::{Model, ModelOptions};
use xxhash_rust::xxh3::xxh3_64;

pub fn twin_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/twins").join(name).join("model.gguf")
}

pub fn twin(name: &str) -> Model {
    Model::load_with(twin_path(name), &ModelOptions { threads: Some(1), ..ModelOptions::default() }).unwrap()
}

/// The start of a state or cache file. Checksums would turn away any change to its bytes, so this
/// changes its words and sums them again.
pub struct Frame {
    /// The tag, the version and the identity.
    opening: Vec<u8>,
    words: Vec<u32>,
}

impl Frame {
    const OPENING: usize = 60;

    pub fn of(file: &[u8]) -> Self {
        let (opening, rest) = file.split_at(Self::OPENING);
        let (count, rest) = rest.split_first_chunk().unwrap();
        let words = rest.as_chunks().0.iter().take(u64::from_le_bytes(*count) as usize);
        Self { opening: opening.to_vec(), words: words.map(|&word| u32::from_le_bytes(word)).collect() }
    }

    /// Each four bytes of `edits` are a place, a kind of edit and a number.
    pub fn edited(&self, edits: &[u8]) -> Vec<u8> {
        let mut words = self.words.clone();
        for &[low, high, kind, number] in edits.as_chunks().0.iter().take(8) {
            // The words that matter are at the ends, around the tokens.
            let place = match high {
                0..96 => usize::from(low) % 16,
                96..160 => words.len().saturating_sub(1 + usize::from(low) % 16),
                _ => usize::from(u16::from_le_bytes([low, high])),
            };
            let (Some(place), number) = (place.checked_rem(words.len()), u32::from(number)) else { break };
            match kind % 6 {
                0 => words[place] = number,
                1 => words[place] = u32::MAX - number % 4,
                2 => words[place] = words[place].wrapping_add(number % 5).wrapping_sub(2),
                3 => words.insert(place, number),
                4 => drop(words.drain(place..words.len().min(place + 1 + number as usize))),
                _ => words[place] = 1 << (number % 32),
            }
        }
        let mut bytes = [&self.opening[..], &(words.len() as u64).to_le_bytes()].concat();
        bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
        sealed(bytes)
    }
}

/// The bytes and their checksum.
pub fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}
