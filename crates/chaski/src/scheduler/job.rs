//! One sequence's work, as the scheduler sees it.

use std::ops::Range;
use std::sync::Arc;

use crate::cache::{Scope, Sequence};

/// A stream with no more rows than this to run counts as decoding.
const DECODE_ROWS: usize = 16;

/// Tokens to run, and which of their rows are wanted. Its task adds tokens as results come.
pub(crate) struct Job<T> {
    pub task: T,
    pub text: Text,
    pub scope: Arc<Scope>,
    /// Whether it outlasts its prompt. Only such jobs take one of the running places, and share
    /// and leave prefixes.
    pub generates: bool,
    /// Lengths at which later prompts are likely to part from this one.
    pub branch_points: Vec<usize>,
    /// How many tokens it found in the cache when it first ran.
    pub reused: Option<usize>,
    /// Absent while it waits.
    pub(super) sequence: Option<Sequence>,
    /// It was in a step that failed, so it runs alone until it has caught up.
    pub(super) suspect: bool,
}

/// The part of a job that its task changes after each step.
#[derive(Debug, Default)]
pub(crate) struct Text {
    /// The prompt and all that has followed it.
    pub tokens: Vec<u32>,
    /// Guesses at the next tokens. They run with the last token, and the cache drops the wrong ones.
    pub draft: Vec<u32>,
    /// The cells whose results are still wanted. Only those before them can come from the cache.
    pub wanted: Range<usize>,
    /// A reader is waiting for each next token.
    pub streaming: bool,
    /// Tokens that had already run were changed.
    pub rewritten: bool,
    pub ending: Option<Ending>,
}

/// Why a job is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It finished, or its reader left. What it computed is sound.
    Done,
    /// What it computed must not be reused.
    Spoiled,
    /// It does not fit in the cache even alone.
    OutOfMemory,
}

impl<T> Job<T> {
    pub fn new(task: T, tokens: Vec<u32>, wanted: Range<usize>, scope: Arc<Scope>, generates: bool) -> Self {
        let text = Text { tokens, wanted, ..Text::default() };
        Self {
            task,
            text,
            scope,
            generates,
            branch_points: Vec::new(),
            reused: None,
            sequence: None,
            suspect: false,
        }
    }

    pub fn sequence(&self) -> Option<&Sequence> {
        self.sequence.as_ref()
    }

    /// The tokens that have run or are planned to, guesses included.
    pub fn fed(&self) -> &[u32] {
        self.sequence.as_ref().map_or(&[], Sequence::tokens)
    }

    /// Its task, with the text for it to change and [`Self::fed`].
    pub fn parts(&mut self) -> (&mut T, &mut Text, &[u32]) {
        (&mut self.task, &mut self.text, self.sequence.as_ref().map_or(&[], Sequence::tokens))
    }

    /// The same, with its scope and its sequence, while it runs.
    pub fn running_parts(&mut self) -> Option<(&mut T, &mut Text, &Scope, &mut Sequence)> {
        Some((&mut self.task, &mut self.text, &self.scope, self.sequence.as_mut()?))
    }

    /// Whether it is a running stream that has nothing to catch up on.
    pub fn is_decoding(&self) -> bool {
        self.is_running() && self.text.streaming && !self.needs_encoding() && self.remaining() <= DECODE_ROWS
    }

    pub fn is_running(&self) -> bool {
        self.sequence.is_some()
    }

    pub(super) fn needs_encoding(&self) -> bool {
        self.sequence.as_ref().map_or(0, Sequence::encoder_cells) < self.scope.encoder.len()
    }

    /// How many of its tokens the cache holds.
    pub(super) fn done(&self) -> usize {
        self.fed().len()
    }

    /// The rows that its next pass still needs.
    pub fn remaining(&self) -> usize {
        if self.needs_encoding() { self.scope.encoder.len() } else { self.text.tokens.len() - self.done() }
    }

    /// The tokens that may come from the cache.
    pub fn reusable(&self) -> &[u32] {
        &self.text.tokens[..self.text.wanted.start]
    }
}
