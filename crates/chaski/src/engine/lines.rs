//! Ending a sample between two lines, as editors want of a completion.

use std::time::{Duration, Instant};

/// Reasons to end a sample at a line's end or start, with [`FinishReason::Length`](crate::FinishReason::Length).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineLimits {
    /// End before the text of a new line that starts with fewer spaces and tabs than this.
    pub indent: usize,
    /// End with the first line break that comes this long after the first token. The text is then
    /// a part of the usual one, whose length depends on the machine's speed.
    pub time: Option<Duration>,
}

/// Follows one sample's text.
#[derive(Default)]
pub(super) struct Lines {
    /// The blanks so far, while a new line has nothing else.
    indent: Option<usize>,
}

impl Lines {
    /// Takes the next piece of text, and says where in it the sample ends, if it does.
    pub fn end_in(&mut self, text: &str, limits: LineLimits, began: Instant) -> Option<usize> {
        for (at, byte) in text.bytes().enumerate() {
            self.indent = match (byte, self.indent) {
                (b' ' | b'\t', indent) => indent.map(|blanks| blanks + 1),
                (_, Some(blanks)) if blanks < limits.indent => return Some(at),
                (b'\n', _) if limits.time.is_some_and(|time| began.elapsed() >= time) => return Some(at + 1),
                (b'\n', _) => Some(0),
                _ => None,
            };
        }
        None
    }
}
