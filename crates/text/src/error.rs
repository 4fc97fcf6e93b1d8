/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tokenizer, a template or a constraint failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's files could not be read.
    #[error(transparent)]
    Files(#[from] chaski_formats::Error),
    /// The model uses a kind of tokenizer that Chaski does not have.
    #[error("the {what} \"{name}\" is not supported")]
    Unsupported {
        /// The kind of thing, such as "pre-tokenizer".
        what: &'static str,
        /// Its name in the model's files.
        name: String,
    },
    /// The tokenizer in the model's files is missing or damaged.
    #[error("the model's tokenizer cannot be used: {0}")]
    BadTokenizer(String),
    /// The chat template is not valid Jinja.
    #[error("the chat template is not valid: {0}")]
    BadTemplate(String),
    /// The chat template refused this chat or failed on it.
    #[error("the chat template cannot render this chat: {0}")]
    Render(String),
    /// The chat template used up its fuel.
    #[error("the chat template ran out of fuel: it loops for ever or makes far too much text")]
    OutOfFuel,
    /// A schema, regex or grammar cannot be compiled.
    #[error("the grammar cannot be used: {0}")]
    BadGrammar(String),
    /// A constraint was given a token that it does not allow, or met one of its limits.
    #[error("the constraint failed: {0}")]
    Constraint(String),
    /// A chat's tools, or the choice among them, make no sense.
    #[error("the tools cannot be used: {0}")]
    BadTools(String),
    /// An input is past one of the stated limits.
    #[error("{what} is {size}, and the limit is {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// Its size.
        size: usize,
        /// The largest size that is accepted.
        limit: usize,
    },
}

impl Error {
    pub(crate) fn bad_tokenizer(cause: impl ToString) -> Self {
        Self::BadTokenizer(cause.to_string())
    }
}

pub(crate) fn check_limit(what: &'static str, size: usize, limit: usize) -> Result<()> {
    if size > limit { Err(Error::TooLarge { what, size, limit }) } else { Ok(()) }
}
