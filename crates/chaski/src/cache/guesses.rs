//! Cells for tokens that may turn out wrong.

use chaski_program::{BlockKind, Run};

use super::{Blocks, Extension, Full, Hold, Sequence, Store};

impl<S: Store> Blocks<S> {
    /// [`Self::extend`] by tokens and then guesses, any tail of which [`Self::rewind`] can take back.
    pub fn extend_guessing(
        &mut self,
        sequence: &mut Sequence,
        tokens: &[u32],
        guesses: &[u32],
    ) -> Result<Extension, Full> {
        let mut trail = Vec::new();
        let states = if self.recurrent { guesses.len() } else { 0 };
        let extended = (0..states)
            .try_for_each(|_| self.take(BlockKind::State).map(|id| trail.push(id)))
            .and_then(|()| self.extend(sequence, &[tokens, guesses].concat()));
        let Ok(mut extension) = extended else {
            trail.into_iter().for_each(|id| self.let_go(BlockKind::State, id, Hold::Live));
            return Err(Full);
        };
        extension.trail = trail;
        Ok(extension)
    }

    /// Keeps `len` tokens of a sequence whose extension has just run, if it can go on from there.
    /// That copies nothing: windows have not slid yet, and each guess left the state before it.
    pub fn rewind(&mut self, sequence: &mut Sequence, extension: &mut Extension, len: usize) -> bool {
        let earlier = (len + extension.trail.len()).checked_sub(sequence.len());
        if let (Some(earlier), Some(state)) =
            (earlier.and_then(|at| extension.trail.get_mut(at)), &mut sequence.state)
        {
            std::mem::swap(earlier, state);
            sequence.tokens.truncate(len);
        }
        let resumes = self.resumable(sequence, len) == len;
        if resumes {
            self.truncate(sequence, len);
        }
        resumes
    }

    /// Makes a cell past a sequence's end writable, after those before it, until it is next truncated.
    pub fn lend(&mut self, sequence: &mut Sequence, cell: usize) -> Result<(), Full> {
        self.grow(sequence, false, &(cell..cell + 1), |_, _| Ok(()))
    }
}

impl Sequence {
    /// A run of one row at a cell that it holds or was lent, for a pass that has no recurrent op.
    pub fn row_at(&self, cell: usize) -> Run<'_> {
        Run {
            rows: 0..1,
            first_cell: cell,
            pages: &self.pages,
            state: None,
            trail: &[],
            adapters: &[],
            encoder_cells: self.encoder_cells,
        }
    }
}
