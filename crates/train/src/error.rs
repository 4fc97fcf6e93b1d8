//! The crate's one error type.

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why training could not start or go on. Each displays as one whole sentence.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A setting is out of range, or does not suit the model or the data.
    #[error("{0}")]
    Invalid(String),
    /// A line of the data cannot be used.
    #[error("{}, line {line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: String },
    /// The model has an op that the backward pass does not cover.
    #[error("this model cannot be trained: its op {node} is {what}, which has no gradient")]
    NoGradient { node: String, what: &'static str },
    /// The weights and the optimiser's state need more memory than there is.
    #[error("training needs {} MiB, but {} MiB are free; {advice}", needed >> 20, available >> 20)]
    DoesNotFit { needed: usize, available: usize, advice: &'static str },
    /// The system refused memory.
    #[error("cannot allocate memory for the weights: {0}")]
    Allocate(io::Error),
    /// The loss or a gradient is infinite or not a number.
    #[error("the loss or its gradient is not finite at step {step}; lower the learning rate")]
    Diverged { step: usize },
    /// A checkpoint is damaged, or belongs to another run.
    #[error("the checkpoint {} {problem}", path.display())]
    Checkpoint { path: PathBuf, problem: String },
    /// A file cannot be read or written.
    #[error(transparent)]
    Files(#[from] chaski_formats::Error),
    /// The model is not supported.
    #[error(transparent)]
    Model(#[from] chaski_models::Error),
    /// Text cannot be tokenized.
    #[error(transparent)]
    Text(#[from] chaski_text::Error),
    /// `CHASKI_ISA` cannot be honoured.
    #[error(transparent)]
    Isa(#[from] chaski_cpu::IsaError),
}

impl Error {
    /// For `map_err`: says what was being done to which path.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| chaski_formats::Error::Io { action, path: path.to_owned(), error }.into()
    }
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::Invalid(format!($($message)*))),
        }
    };
}
pub(crate) use require;
