//! A sequence block by block, for taking it out of the cache and putting it back.

use std::ops::Range;

use chaski_program::{BlockId, BlockKind, NO_BLOCK, PAGE_CELLS, Retention};

use super::sequence::first_needed;
use super::{Blocks, Full, Sequence, Store};

/// The part of one block that a sequence uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub kind: BlockKind,
    /// Counted from the start of the sequence; `0..1` for a state.
    pub cells: Range<usize>,
}

impl Piece {
    pub(super) fn page(&self) -> usize {
        self.cells.start / PAGE_CELLS
    }

    pub fn cells_in_block(&self) -> Range<usize> {
        let first = self.cells.start % PAGE_CELLS;
        first..first + self.cells.len()
    }
}

impl Sequence {
    /// The block that holds one of its pieces.
    pub fn block(&self, piece: &Piece) -> BlockId {
        match piece.kind {
            BlockKind::Page(group) => self.pages[group][piece.page()],
            BlockKind::State => self.state.unwrap_or(NO_BLOCK),
        }
    }

    fn set_block(&mut self, piece: &Piece, id: BlockId) {
        debug_assert_eq!(self.block(piece), NO_BLOCK);
        match piece.kind {
            BlockKind::Page(group) => self.pages[group][piece.page()] = id,
            BlockKind::State => self.state = Some(id),
        }
    }
}

impl<S: Store> Blocks<S> {
    /// All that a sequence holds.
    pub fn pieces(&self, sequence: &Sequence) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (group, &held_from) in sequence.held_from.iter().enumerate() {
            let end = self.cells_in(sequence, group);
            pieces.extend((held_from / PAGE_CELLS..end.div_ceil(PAGE_CELLS)).map(|page| Piece {
                kind: BlockKind::Page(group),
                cells: held_from.max(page * PAGE_CELLS)..end.min((page + 1) * PAGE_CELLS),
            }));
        }
        if self.recurrent && sequence.len() > 0 {
            pieces.push(Piece { kind: BlockKind::State, cells: 0..1 });
        }
        pieces
    }

    /// Whether a piece is one that a longer sequence may no longer hold.
    pub fn is_passing(&self, piece: &Piece) -> bool {
        match piece.kind {
            BlockKind::Page(group) => matches!(self.retentions[group], Retention::Window(_)),
            BlockKind::State => true,
        }
    }

    /// Whether `sequence` holds the cells of another's piece.
    pub fn holds(&self, sequence: &Sequence, piece: &Piece) -> bool {
        match piece.kind {
            BlockKind::Page(group) => {
                sequence.held_from[group] <= piece.cells.start
                    && piece.cells.end <= self.cells_in(sequence, group)
            }
            BlockKind::State => sequence.state.is_some(),
        }
    }

    /// A sequence without blocks, each of whose [`Self::pieces`] must be attached or shared before
    /// it is used. `None` if `held_from` does not fit the model.
    pub fn outline(&self, tokens: Vec<u32>, encoder_cells: usize, held_from: Vec<usize>) -> Option<Sequence> {
        let mut groups = self.retentions.iter().zip(&held_from);
        let whole = groups.all(|(&retention, &first)| first <= first_needed(retention, tokens.len()));
        (whole && held_from.len() == self.retentions.len()).then(|| {
            let mut sequence = Sequence { tokens, encoder_cells, held_from, ..self.empty_sequence() };
            for group in 0..self.retentions.len() {
                sequence.pages[group] = vec![NO_BLOCK; self.cells_in(&sequence, group).div_ceil(PAGE_CELLS)];
            }
            sequence
        })
    }

    /// Gives a piece of an outline a new block, for the caller to fill.
    pub fn attach(&mut self, outline: &mut Sequence, piece: &Piece) -> Result<BlockId, Full> {
        let id = self.take(piece.kind)?;
        self.set_filled(piece.kind, id, piece.cells_in_block().end);
        outline.set_block(piece, id);
        Ok(id)
    }

    /// Gives a piece of an outline the block of a sequence that [`Self::holds`] it.
    pub fn share(&mut self, outline: &mut Sequence, piece: &Piece, holder: &Sequence) {
        self.hold(piece.kind, holder.block(piece), outline.hold);
        outline.set_block(piece, holder.block(piece));
    }
}
