//! Why sampling fails.

/// A setting that is out of range, or logits that no token can be chosen from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SamplingError {
    /// A setting is out of range.
    #[error("{name} must be {allowed}, not {value}")]
    Setting {
        /// The field of [`Sampling`](super::Sampling).
        name: &'static str,
        /// Its range, in words.
        allowed: String,
        /// What it was.
        value: String,
    },
    /// A token to bias or score is not in the vocabulary.
    #[error("token {token} is not in the model's vocabulary of {vocabulary} tokens")]
    UnknownToken {
        /// Its id.
        token: u32,
        /// The vocabulary's size.
        vocabulary: usize,
    },
    /// A logit is NaN or positive infinity.
    #[error("the logit of token {token} is NaN or infinite")]
    NotFinite {
        /// The first such token.
        token: u32,
    },
    /// Every token is ruled out.
    #[error("no token is left to choose: the constraint and the logit bias rule them all out")]
    NoToken,
}
