//! The files of a repository at one commit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One file, with the field names of the cache's `trees/COMMIT.json`.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct RemoteFile {
    pub size: u64,
    /// Git's SHA-1 of the file, or of its pointer if it is in LFS.
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    /// Kept for Python, which reads the same listing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl RemoteFile {
    /// The hash of its contents, which names its blob. The hub masks those of a gated model.
    pub fn checksum(&self) -> Option<&str> {
        match &self.lfs_sha256 {
            Some(sha256) => is_hex(sha256, 64).then_some(sha256),
            None => is_hex(&self.blob_id, 40).then_some(&self.blob_id),
        }
    }
}

pub(super) struct Listing {
    pub commit: Commit,
    pub files: BTreeMap<String, RemoteFile>,
}

/// A commit's hash, and so safe in a path and in a URL.
#[derive(Clone, PartialEq)]
pub(super) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        is_hex(text, 40).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
