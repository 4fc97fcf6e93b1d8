//! One repository in the cache that Python's `huggingface_hub` also uses.
//!
//! `blobs/CHECKSUM` holds contents, `snapshots/COMMIT/PATH` links to them, `refs/main` names the
//! current commit and `trees/COMMIT.json` lists all of that commit's files, cached or not.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::listing::{Commit, Listing, RemoteFile};
use crate::folder::read_json;
use crate::replace::replace_file;
use crate::system::symlink_file;
use crate::{Error, Result, read_text};

const TREE_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Tree {
    format_version: u32,
    files: BTreeMap<String, RemoteFile>,
}

pub(super) struct RepoCache {
    root: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &str) -> Self {
        let folder = format!("models--{}", repo.replace('/', "--"));
        Self { root: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    pub fn snapshot(&self, commit: &Commit) -> PathBuf {
        self.root.join("snapshots").join(commit.as_str())
    }

    pub fn blob(&self, checksum: &str) -> PathBuf {
        self.root.join("blobs").join(checksum)
    }

    fn main_ref(&self) -> PathBuf {
        self.root.join("refs").join("main")
    }

    fn tree(&self, commit: &Commit) -> PathBuf {
        self.root.join("trees").join(format!("{}.json", commit.as_str()))
    }

    fn current_commit(&self) -> Option<Commit> {
        Commit::parse(read_text(self.main_ref()).ok()?.trim())
    }

    /// What the hub last said that the repository holds.
    pub fn saved_listing(&self) -> Option<Listing> {
        let commit = self.current_commit()?;
        let tree: Tree = read_json(&self.tree(&commit)).ok()?;
        (tree.format_version == TREE_VERSION).then_some(Listing { commit, files: tree.files })
    }

    /// Makes `listing` the current one.
    pub fn save_listing(&self, listing: Listing) -> Result<()> {
        let tree = Tree { format_version: TREE_VERSION, files: listing.files };
        let json = serde_json::to_vec_pretty(&tree).expect("a tree has only strings for keys");
        replace(&self.tree(&listing.commit), |draft| fs::write(draft, json))?;
        replace(&self.main_ref(), |draft| fs::write(draft, listing.commit.as_str()))
    }

    /// The files that each snapshot really holds: the current one first, then the newest.
    pub fn snapshots(&self) -> Vec<Listing> {
        let entries = self.root.join("snapshots").read_dir().into_iter().flatten().flatten();
        let mut commits: Vec<Commit> =
            entries.filter_map(|entry| Commit::parse(entry.file_name().to_str()?)).collect();
        let current = self.current_commit();
        commits.sort_by_cached_key(|commit| {
            let changed = self.snapshot(commit).metadata().and_then(|status| status.modified()).ok();
            std::cmp::Reverse((current.as_ref() == Some(commit), changed))
        });
        let list = |commit| {
            let mut files = BTreeMap::new();
            add_files(&self.snapshot(&commit), "", &mut files);
            Listing { commit, files }
        };
        commits.into_iter().map(list).collect()
    }

    /// Takes the lock on a blob, which the system frees with the file, or if the process dies.
    pub fn lock(&self, checksum: &str, on_wait: impl FnOnce()) -> Result<File> {
        let path = self.locks.join(format!("{checksum}.lock"));
        create_parent(&self.blob(checksum))?;
        create_parent(&path)?;
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(Error::io("write", &path))?;
        // Other errors come from file systems without locks, where the download must go on unguarded.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            on_wait();
            file.lock().map_err(Error::io("lock", &path))?;
        }
        Ok(file)
    }

    /// Makes the blob appear as `name` in a snapshot.
    pub fn link(&self, commit: &Commit, name: &str, checksum: &str) -> Result<()> {
        let to_root = std::iter::repeat_n("..", name.split('/').count() + 1);
        let target: PathBuf = to_root.chain(["blobs", checksum]).collect();
        let blob = self.blob(checksum);
        // Windows lets few users make symbolic links, and FAT drives have no links at all.
        replace(&self.snapshot(commit).join(name), |draft| {
            symlink_file(&target, draft)
                .or_else(|_| fs::hard_link(&blob, draft))
                .or_else(|_| fs::copy(&blob, draft).map(drop))
        })
    }
}

fn add_files(folder: &Path, prefix: &str, files: &mut BTreeMap<String, RemoteFile>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_files(&entry.path(), &format!("{name}/"), files);
        } else if let Ok(status) = entry.path().metadata() {
            files.insert(name, RemoteFile { size: status.len(), ..RemoteFile::default() });
        }
    }
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(Error::io("create", parent)))
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    create_parent(path)?;
    replace_file(path, make)
}
