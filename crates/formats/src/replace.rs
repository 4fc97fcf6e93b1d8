//! Replacing a file so that no reader sees half of it and a failure loses nothing.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, io};

use crate::{Error, Result};

/// Has `make` create a file or link under a hidden name beside `path`, then moves it there.
pub(crate) fn replace_file(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    try_replace_file(path, |draft| make(draft).map_err(Error::io("write", path)))
}

/// [`replace_file`], for a `make` that has errors of its own.
pub(crate) fn try_replace_file<E: From<Error>>(
    path: &Path,
    make: impl FnOnce(&Path) -> Result<(), E>,
) -> Result<(), E> {
    // Random, as containers that share a folder also share process ids.
    let draft = path.with_file_name(format!(".{:016x}.draft", RandomState::new().hash_one(path)));
    make(&draft)
        .and_then(|()| Ok(fs::rename(&draft, path).map_err(Error::io("write", path))?))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}
