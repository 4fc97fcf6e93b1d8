//! Text files as users save them.

use std::path::Path;

use crate::{Error, Result};

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The mark is dropped and bad bytes become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Reads a whole text file through [`decode_text`].
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    std::fs::read(path).map(|bytes| decode_text(&bytes)).map_err(Error::io("read", path))
}
