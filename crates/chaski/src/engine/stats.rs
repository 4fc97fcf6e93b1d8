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
    /// Guessed tokens that went through the model.
    pub drafted_tokens: u64,
    /// How many of those were right.
    pub accepted_tokens: u64,
    /// Rows that went through the model, for any purpose.
    pub computed_tokens: u64,
    /// Times that a sample gave up its memory to an older one.
    pub set_aside: u64,
    /// Passes over the weights.
    pub steps: u64,
    /// The time spent in them.
    pub busy: Duration,
}

impl Stats {
    /// The figures of two workers together.
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            queued: self.queued + other.queued,
            running: self.running + other.running,
            cache_bytes: self.cache_bytes + other.cache_bytes,
            kept_bytes: self.kept_bytes + other.kept_bytes,
            cache_limit: self.cache_limit + other.cache_limit,
            cache_tokens: self.cache_tokens + other.cache_tokens,
            requests: self.requests + other.requests,
            prompt_tokens: self.prompt_tokens + other.prompt_tokens,
            cached_tokens: self.cached_tokens + other.cached_tokens,
            generated_tokens: self.generated_tokens + other.generated_tokens,
            drafted_tokens: self.drafted_tokens + other.drafted_tokens,
            accepted_tokens: self.accepted_tokens + other.accepted_tokens,
            computed_tokens: self.computed_tokens + other.computed_tokens,
            set_aside: self.set_aside + other.set_aside,
            steps: self.steps + other.steps,
            busy: self.busy + other.busy,
        }
    }
}
