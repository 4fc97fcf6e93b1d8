//! The crate's one error type.

use chaski_program::BuildError;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model's files make no program. Each displays as one whole sentence.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The files could not be read.
    #[error(transparent)]
    Files(#[from] chaski_formats::Error),
    /// The GGUF architecture or Hugging Face model type is not one that Chaski runs.
    #[error("the architecture {0:?} is not one that Chaski runs")]
    UnknownArchitecture(String),
    /// The model uses a variant of its architecture that Chaski does not run.
    #[error("Chaski does not support {0}")]
    Unsupported(String),
    /// A setting is missing, of the wrong type or out of range.
    #[error("{name} {problem}")]
    Setting { name: String, problem: String },
    /// A tensor is missing, left over or of the wrong shape.
    #[error("the tensor {name} {problem}")]
    Tensor { name: String, problem: String },
    /// The tensors do not fit each other.
    #[error("the model's weights do not fit together at {0}")]
    Program(BuildError),
}

impl Error {
    pub(crate) fn tensor(name: &str, problem: impl Into<String>) -> Self {
        Self::Tensor { name: name.to_owned(), problem: problem.into() }
    }
}
