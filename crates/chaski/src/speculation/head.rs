//! Guesses with the model's own prediction head, which reads the sample's cache.

use chaski_program::{Input, NoHooks, Op, Role, Step};

use super::{Draft, Drafter, Guess};
use crate::ModelInfo;

/// The most tokens that it runs for one guess. Each takes a pass of its own.
const CATCH_UP: usize = 4;

/// The main pass's final hidden states for the last rows that a sample ran.
#[derive(Default)]
pub(crate) struct Hidden {
    first_cell: usize,
    numbers: Vec<f32>,
}

impl Hidden {
    pub fn set(&mut self, first_cell: usize, numbers: &[f32]) {
        self.first_cell = first_cell;
        numbers.clone_into(&mut self.numbers);
    }

    fn of(&self, cell: usize, width: usize) -> Option<&[f32]> {
        self.numbers.chunks_exact(width).nth(cell.checked_sub(self.first_cell)?)
    }
}

pub(super) struct Head {
    width: usize,
    /// Whether it has keys of its own. Otherwise it asks from the end of the model's, every time.
    stores: bool,
    /// The sample and the length of its sequence, in the draft that it is working on.
    working_on: (u64, usize),
    /// The tokens that it has run past that, and the hidden state that they led to.
    ran: Vec<u32>,
    hidden: Vec<f32>,
    logits: Vec<f32>,
}

impl Head {
    pub fn of(info: &ModelInfo) -> Option<Self> {
        let pass = info.program().pass(Role::Head)?;
        Some(Self {
            width: info.hidden_width(Role::Main),
            stores: pass.nodes.iter().any(|node| matches!(node.op, Op::StoreKv { .. })),
            working_on: (0, 0),
            ran: Vec::new(),
            hidden: Vec::new(),
            logits: Vec::new(),
        })
    }
}

impl Drafter for Head {
    fn guess(&mut self, draft: &mut Draft<'_>) -> Option<Guess> {
        let (sample, (blocks, sequence)) = (draft.sample(), &mut draft.cache);
        let (len, ahead) = (sequence.len(), &draft.tokens[sequence.len()..]);
        if self.working_on != (sample, len) || !ahead[..ahead.len() - 1].starts_with(&self.ran) {
            draft.record.hidden.of(len.checked_sub(1)?, self.width)?.clone_into(&mut self.hidden);
            self.working_on = (sample, len);
            self.ran.clear();
        }
        if ahead.len() - self.ran.len() > CATCH_UP {
            return None;
        }
        for (index, &token) in ahead.iter().enumerate().skip(self.ran.len()) {
            let (cell, position) = if self.stores { (len + index, len + index) } else { (len - 1, len) };
            if self.stores {
                blocks.lend(sequence, cell).ok()?;
            }
            let step = Step {
                role: Role::Head,
                causal: true,
                input: Input::Paired(&[token], &self.hidden),
                positions: &[position as u32],
                segments: &[],
                runs: &[sequence.row_at(cell)],
                outputs: &[0],
                logits: usize::from(index + 1 == ahead.len()),
                top: None,
                imports: &[],
            };
            let outputs = blocks.store.backend_mut().run(&step, &mut NoHooks).ok()?;
            outputs.hidden.clone_into(&mut self.hidden);
            outputs.logits.clone_into(&mut self.logits);
            self.ran.push(token);
        }
        draft.choose(&self.logits)
    }
}
