//! Changes to the middle of a sequence, after which it no longer equals a cold run of its tokens.

use std::ops::Range;

use chaski_program::{BlockId, BlockKind, PAGE_CELLS, Retention};

use super::sequence::first_needed;
use super::{Blocks, Full, Sequence, Store};

/// Where the cell that a removal moves to `cell` was before it.
fn source_of(cell: usize, removed: &Range<usize>) -> usize {
    if cell < removed.start { cell } else { cell + removed.len() }
}

impl<S: Store> Blocks<S> {
    /// Whether a sequence could go on without these cells: its windows would then reach further back.
    pub fn can_remove(&self, sequence: &Sequence, cells: &Range<usize>) -> bool {
        let len = sequence.len() - cells.len();
        let holds_window =
            |(&retention, &held_from)| held_from <= source_of(first_needed(retention, len), cells);
        !self.recurrent && self.retentions.iter().zip(&sequence.held_from).all(holds_window)
    }

    /// A copy of a sequence with the gap left by `cells` closed, if [`Self::can_remove`] allows it.
    pub fn without(&mut self, sequence: &Sequence, cells: &Range<usize>) -> Result<Sequence, Full> {
        let len = sequence.len() - cells.len();
        let tokens = [&sequence.tokens[..cells.start], &sequence.tokens[cells.end..]].concat();
        let held_from = self.retentions.iter().map(|&retention| first_needed(retention, len)).collect();
        let mut copy =
            self.outline(tokens, sequence.encoder_cells, held_from).expect("its windows are whole");
        for piece in self.pieces(&copy) {
            let BlockKind::Page(group) = piece.kind else { unreachable!("recurrent state cannot be edited") };
            if self.retentions[group] == Retention::Encoder || piece.cells.end <= cells.start {
                self.share(&mut copy, &piece, sequence);
                continue;
            }
            let Ok(page) = self.attach(&mut copy, &piece) else {
                self.release(copy);
                return Err(Full);
            };
            let mut cell = piece.cells.start;
            while cell < piece.cells.end {
                let source = source_of(cell, cells);
                let end = if cell < cells.start { cells.start } else { piece.cells.end };
                let count = (end - cell).min(PAGE_CELLS - source % PAGE_CELLS);
                let from = (sequence.pages[group][source / PAGE_CELLS], source % PAGE_CELLS);
                self.store.copy(piece.kind, from, (page, cell % PAGE_CELLS), count);
                cell += count;
            }
        }
        Ok(copy)
    }

    /// Makes the pages that hold `cells` the sequence's own, and lists the part of each: its
    /// group, its block and the cells in it.
    pub fn own_cells(
        &mut self,
        sequence: &mut Sequence,
        cells: &Range<usize>,
    ) -> Result<Vec<(usize, BlockId, Range<usize>)>, Full> {
        let mut parts = Vec::new();
        for mut piece in self.pieces(sequence) {
            let BlockKind::Page(group) = piece.kind else { continue };
            piece.cells = piece.cells.start.max(cells.start)..piece.cells.end.min(cells.end);
            if self.retentions[group] != Retention::Encoder && !piece.cells.is_empty() {
                self.make_private(sequence, group, piece.page())?;
                parts.push((group, sequence.block(&piece), piece.cells_in_block()));
            }
        }
        Ok(parts)
    }
}
