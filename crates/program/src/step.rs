//! One pass's worth of work: the rows, and where their sequences live in the cache.

use std::ops::Range;

use crate::{Attention, BlockId, Lookup, Role, Rows, Scaled};

/// What the rows start from.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// A token for each row.
    Tokens(&'a [u32]),
    /// Rows that stand in for the input table's.
    Embeddings(&'a [f32]),
    /// Both: tokens for [`Lookup::Token`], and rows that stand in for the input table's.
    Paired(&'a [u32], &'a [f32]),
}

/// Where a run's recurrent state comes from and goes to.
///
/// With two different blocks the first stays as it was, so a snapshot, a fork or an aborted step
/// costs no copy.
#[derive(Clone, Copy, Debug)]
pub struct StateMove {
    /// The state before the run; `None` at the start of a sequence.
    pub from: Option<BlockId>,
    /// Receives the state after it.
    pub to: BlockId,
}

/// Consecutive rows that continue one sequence.
#[derive(Clone, Debug)]
pub struct Run<'a> {
    /// Its rows in the step. Runs cover the rows in order, and none is empty.
    pub rows: Range<usize>,
    /// The cell of its first row, which is the count of cells before it.
    pub first_cell: usize,
    /// For each group, the pages from cell 0 on. No other run writes a cell that this one writes.
    pub pages: &'a [Vec<BlockId>],
    /// Present if the model is recurrent. A prediction head needs none.
    pub state: Option<StateMove>,
    /// Receive the state after each of the rows just before its last, so that guesses can be undone.
    pub trail: &'a [BlockId],
    /// Cells that the encoder pass filled, for cross-attention.
    pub encoder_cells: usize,
    /// What changes its rows' results, in the order of adding.
    pub adapters: &'a [Scaled],
}

impl Run<'_> {
    /// The cell of one of its rows.
    pub fn cell(&self, row: usize) -> usize {
        self.first_cell + (row - self.rows.start)
    }

    /// The blocks that receive its state, in order, each with the count of rows that come before.
    pub fn states(&self) -> impl Iterator<Item = (BlockId, usize)> {
        let blocks = self.trail.iter().copied().chain(self.state.map(|state| state.to));
        blocks.zip(self.rows.len() - self.trail.len()..)
    }

    /// The cells that the query in `row` attends to.
    pub fn visible(&self, row: usize, attention: &Attention, causal: bool) -> Range<usize> {
        if attention.cross {
            return 0..self.encoder_cells;
        }
        let (cell, window) = (self.cell(row), attention.window.unwrap_or(usize::MAX));
        let end = if causal { cell + 1 } else { self.cell(self.rows.end).min(cell.saturating_add(window)) };
        (cell + 1).saturating_sub(window)..end
    }
}

/// The part of each row of logits that is enough for the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Top {
    /// How many of the best: at least 1, and at most `among` and [`Self::MAX`].
    pub count: usize,
    /// The columns that compete, from the first. The rest are padding.
    pub among: usize,
}

impl Top {
    /// The most that a step may ask for.
    pub const MAX: usize = 128;
}

/// The work of one pass.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// Which pass.
    pub role: Role,
    /// Whether a token sees only those before it.
    pub causal: bool,
    /// What the rows start from.
    pub input: Input<'a>,
    /// Each row's position. It differs from its cell only after a removal or a shift.
    pub positions: &'a [u32],
    /// Each row's segment; empty when all are 0.
    pub segments: &'a [u32],
    /// The sequences. Each sees what earlier or later runs store in a page that it shares.
    pub runs: &'a [Run<'a>],
    /// The rows whose results are wanted, in the order wanted.
    pub outputs: &'a [usize],
    /// How many of `outputs`, from the first, also want logits.
    pub logits: usize,
    /// Lets a back end give [`Outputs::top`](crate::Outputs::top), if that is cheaper than whole rows.
    pub top: Option<Top>,
    /// The rows of each slot that [`Op::Import`](crate::Op::Import) reads.
    pub imports: &'a [Vec<f32>],
}

impl<'a> Step<'a> {
    /// How many rows of this kind it has.
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.positions.len(),
            Rows::Outputs => self.outputs.len(),
            Rows::Logits => self.logits,
        }
    }

    /// The run that a token's row belongs to.
    pub fn run_of(&self, row: usize) -> &'a Run<'a> {
        &self.runs[self.runs.partition_point(|run| run.rows.end <= row)]
    }

    /// The row of its input that row `row` of a selection of `rows` copies.
    pub fn selected(&self, rows: Rows, row: usize) -> usize {
        if rows == Rows::Outputs { self.outputs[row] } else { row }
    }

    /// The table row that a token's row looks up.
    pub fn lookup(&self, by: Lookup, row: usize) -> usize {
        let index = match (by, self.input) {
            (Lookup::Input | Lookup::Token, Input::Tokens(tokens) | Input::Paired(tokens, _)) => tokens[row],
            (Lookup::Input | Lookup::Token, Input::Embeddings(_)) => 0,
            (Lookup::Position, _) => self.positions[row],
            (Lookup::Segment, _) => self.segments.get(row).copied().unwrap_or(0),
        };
        index as usize
    }
}
