//! The crate's one error type.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be found or read. Each displays as one whole sentence, so none has a `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("cannot {action} {}: {error}", path.display())]
    Io { action: &'static str, path: PathBuf, error: io::Error },
    /// A file or folder is missing, damaged or of another kind.
    #[error("{} {problem}", path.display())]
    File { path: PathBuf, problem: String },
    /// A metadata key is missing or has the wrong type.
    #[error("the metadata key {key} {problem}")]
    Metadata { key: String, problem: String },
    /// A tensor cannot be used as asked.
    #[error("the tensor {name} {problem}")]
    Tensor { name: String, problem: String },
    /// A hub model cannot be found or downloaded.
    #[error("cannot get {name}: {problem}")]
    Hub { name: String, problem: String },
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn damaged(path: &Path, cause: impl Display) -> Self {
        Self::file(path, format!("is damaged: {cause}"))
    }

    /// For `map_err`: says what was being done to which path.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| match (action, error.kind()) {
            ("read", io::ErrorKind::NotFound) => Self::file(path, "does not exist"),
            _ => Self::Io { action, path: path.to_owned(), error },
        }
    }
}
