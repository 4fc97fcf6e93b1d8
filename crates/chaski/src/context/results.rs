//! What the last batch gave.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Context, SequenceId};
use crate::sampling::Sample;

/// What the rows marked for output give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    /// [`Context::logits`].
    Logits,
    /// [`Context::embedding`], and with pooling [`Context::sequence_embedding`].
    Embeddings,
    /// All of those.
    Both,
}

/// Rows of numbers, found by their index in a batch.
#[derive(Default)]
pub(super) struct Table {
    numbers: Vec<f32>,
    rows: Vec<Option<Range<usize>>>,
}

impl Table {
    pub fn set(&mut self, index: usize, row: &[f32]) {
        self.rows.resize(self.rows.len().max(index + 1), None);
        self.rows[index] = Some(self.numbers.len()..self.numbers.len() + row.len());
        self.numbers.extend(row);
    }

    pub fn get(&self, index: usize) -> Option<&[f32]> {
        Some(&self.numbers[self.rows.get(index)?.clone()?])
    }
}

#[derive(Default)]
pub(super) struct Stored {
    pub logits: Table,
    pub embeddings: Table,
    pub pooled: BTreeMap<SequenceId, Vec<f32>>,
    pub samples: BTreeMap<SequenceId, Sample>,
}

impl Stored {
    pub fn clear(&mut self) {
        for table in [&mut self.logits, &mut self.embeddings] {
            table.numbers.clear();
            table.rows.clear();
        }
        self.pooled.clear();
        self.samples.clear();
    }
}

impl Context {
    /// The logits of a row of the last batch, if it was marked for output.
    pub fn logits(&self, row: usize) -> Option<&[f32]> {
        self.stored.logits.get(row)
    }

    /// The final hidden state of a row of the last batch, if it was marked for output or pooled.
    pub fn embedding(&self, row: usize) -> Option<&[f32]> {
        self.stored.embeddings.get(row)
    }

    /// A sequence's rows of the last batch, pooled and not scaled; or a reranker's scores for them.
    pub fn sequence_embedding(&self, sequence: SequenceId) -> Option<&[f32]> {
        self.stored.pooled.get(&sequence).map(Vec::as_slice)
    }

    /// What a sequence's sampler chose, if the sequence's last row in the last batch gave logits.
    pub fn sampled(&self, sequence: SequenceId) -> Option<&Sample> {
        self.stored.samples.get(&sequence)
    }
}
