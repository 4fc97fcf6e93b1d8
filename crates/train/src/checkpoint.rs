//! A run's state in one file: a tag, a version, a line of JSON, arrays of f32, and a checksum.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::{Error, History, Result};

const TAG: &[u8] = b"chaski checkpoint ";
const VERSION: &[u8] = b"1\n";
const CHECKSUM_BYTES: usize = size_of::<u64>();

/// All that must be the same for a run to go on, by what a user would call it.
pub(crate) type Identity = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Header<H> {
    identity: Identity,
    history: H,
}

/// A fixed name, so that the next checkpoint replaces what a killed run left of one.
fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("draft")
}

pub(crate) fn remove(path: &Path) -> Result<()> {
    let mut present = [&draft_of(path), path].map(Path::to_owned).into_iter().filter(|path| path.exists());
    present.try_for_each(|path| fs::remove_file(&path).map_err(Error::io("remove", &path)))
}

pub(crate) fn write<'a>(
    path: &Path,
    identity: Identity,
    history: &History,
    arrays: impl Iterator<Item = &'a Vec<f32>>,
) -> Result<()> {
    let draft = draft_of(path);
    let write = || {
        let (mut file, mut checksum) = (File::create(&draft)?, Xxh3::new());
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            file.write_all(bytes)
        };
        put(&[TAG, VERSION, &serde_json::to_vec(&Header { identity, history })?, b"\n"].concat())?;
        for array in arrays {
            put(bytemuck::cast_slice(array))?;
        }
        file.write_all(&checksum.digest().to_le_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(Error::io("write", path))
}

/// Fills `arrays` only once the whole file is known to be sound and of this run.
pub(crate) fn read<'a>(
    path: &Path,
    identity: &Identity,
    arrays: impl Iterator<Item = &'a mut Vec<f32>>,
) -> Result<History> {
    let (failed, refused) = (Error::io("read", path), |problem: &str| Error::Checkpoint {
        path: path.to_owned(),
        problem: problem.into(),
    });
    let mut file = BufReader::with_capacity(1 << 20, File::open(path).map_err(&failed)?);
    match file.fill_buf().map_err(&failed)?.strip_prefix(TAG) {
        None => return Err(refused("is damaged, or is some other file")),
        Some(rest) if !rest.starts_with(VERSION) => {
            return Err(refused("is of a version that this build cannot read"));
        }
        Some(_) => {}
    }
    if !is_sound(&mut file).map_err(&failed)? {
        return Err(refused("is damaged"));
    }
    let mut line = Vec::new();
    file.seek(io::SeekFrom::Start((TAG.len() + VERSION.len()) as u64)).map_err(&failed)?;
    file.read_until(b'\n', &mut line).map_err(&failed)?;
    let header: Header<History> = serde_json::from_slice(&line).map_err(|_| refused("is damaged"))?;
    let differing = identity.iter().filter(|(name, value)| header.identity.get(*name) != Some(value));
    let differing: Vec<_> = differing.map(|(name, _)| name.as_str()).collect();
    if !differing.is_empty() {
        return Err(refused(&format!("is of a run that differs in its {}", differing.join("; "))));
    }
    for array in arrays {
        file.read_exact(bytemuck::cast_slice_mut(array)).map_err(&failed)?;
    }
    Ok(header.history)
}

/// Whether a file, read from its start, ends in the checksum of the rest.
fn is_sound(file: &mut BufReader<File>) -> io::Result<bool> {
    let len = file.get_ref().metadata()?.len().saturating_sub(CHECKSUM_BYTES as u64);
    let (mut body, mut checksum, mut stored) = (file.by_ref().take(len), Xxh3::new(), [0; CHECKSUM_BYTES]);
    while let bytes @ [_, ..] = body.fill_buf()? {
        checksum.update(bytes);
        let read = bytes.len();
        body.consume(read);
    }
    file.read_exact(&mut stored)?;
    Ok(stored == checksum.digest().to_le_bytes())
}
