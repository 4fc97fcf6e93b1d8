//! One thing to measure, and its timing.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use chaski::{Batch, Context, Output, SequenceId, StatePart};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// One prompt, with logits for its last token.
    Prefill,
    /// Steps with logits for every token.
    Decode,
}

#[derive(Clone, Copy, Serialize)]
pub struct Case {
    pub kind: Kind,
    /// Tokens that each sequence starts with.
    pub depth: usize,
    pub sequences: usize,
    /// Tokens of each sequence in a step.
    pub step_tokens: usize,
    pub steps: usize,
}

impl Case {
    /// How long each sequence gets.
    pub fn reach(&self) -> usize {
        self.depth + self.steps * self.step_tokens
    }

    pub fn tokens(&self) -> usize {
        self.sequences * self.steps * self.step_tokens
    }

    /// The cells that each step fills.
    pub fn cells(&self) -> impl Iterator<Item = Range<usize>> {
        (self.depth..self.reach()).step_by(self.step_tokens).map(|first| first..first + self.step_tokens)
    }

    /// The seconds of one run, with each sequence starting from its own copy of `start`.
    pub fn time(&self, context: &mut Context, start: Option<&[u8]>) -> Result<f64> {
        let sequences = 0..self.sequences as SequenceId;
        context.sequences().collect::<Vec<_>>().into_iter().for_each(|sequence| context.discard(sequence));
        if let Some(state) = start {
            sequences.clone().try_for_each(|id| context.read_state(StatePart::Sequence(id), state))?;
        }
        let output = if self.kind == Kind::Prefill { Output::Last } else { Output::All };
        let mut batch = Batch::new();
        let began = Instant::now();
        for cells in self.cells() {
            batch.clear();
            for sequence in sequences.clone() {
                batch.extend(sequence, &tokens(context, sequence, cells.clone()), output);
            }
            context.decode(&batch)?;
        }
        Ok(began.elapsed().as_secs_f64())
    }
}

/// Tokens scattered over the vocabulary, so that sequences choose different experts.
fn tokens(context: &Context, sequence: SequenceId, cells: Range<usize>) -> Vec<u32> {
    let vocabulary = context.model().info().description().vocabulary as u64;
    let scatter = |cell| (u64::from(sequence) << 32 | cell as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    cells.map(|cell| (scatter(cell) % vocabulary) as u32).collect()
}

/// The saved state of a sequence of `depth` tokens, if that is any.
pub fn starting_state(context: &mut Context, depth: usize) -> Result<Option<Vec<u8>>> {
    if depth == 0 {
        return Ok(None);
    }
    Case { kind: Kind::Prefill, depth: 0, sequences: 1, step_tokens: depth, steps: 1 }.time(context, None)?;
    Ok(Some(context.state_bytes(StatePart::Sequence(0))?))
}
