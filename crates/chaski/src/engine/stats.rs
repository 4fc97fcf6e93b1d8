//! An engine's figures, for metrics.

use std::time::Duration;

/// What an engine holds now, and what it has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Samples and embedding inputs that are waiting.
    pub queued: usize,
    /// Those that are running.
    pub running: usize,
    /// The bytes of cache that running ones hold.
    pub cache_bytes: usize,
    /// The bytes held only for reuse.
    pub kept_bytes: usize,
    /// The most that those two may come to.
    pub cache_limit: usize,
    /// The tokens that running ones have in the cache.
    pub cache_tokens: usize,
    /// Requests received.
    pub requests: u64,
    /// The tokens of the prompts and inputs that have started, once for each request.
    pub prompt_tokens: u64,
    /// How many of those came from the cache.
    pub cached_tokens: u64,
    /// Tokens generated.
    pub generated_tokens: u64,
    /// Rows that went through the model, for any purpose.
    pub computed_tokens: u64,
    /// Times that a sample gave up its memory to an older one.
    pub set_aside: u64,
    /// Passes over the weights.
    pub steps: u64,
    /// The time spent in them.
    pub busy: Duration,
}
