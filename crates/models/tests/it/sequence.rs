//! One sequence on a back end, with room for a short text.

use std::sync::Arc;

use chaski_program::{Backend, BlockKind, Input, NoHooks, Program, Role, Run, Scaled, StateMove, Step};

use crate::oracle::Start;

const PAGES: u32 = 4;

/// A row for each output.
#[derive(Default, Debug, PartialEq)]
pub struct Rows {
    pub hidden: Vec<Vec<f32>>,
    pub logits: Vec<Vec<f32>>,
}

/// One step's tokens, and where they stand.
pub struct Piece<'a> {
    pub role: Role,
    pub tokens: &'a [u32],
    pub segments: &'a [u32],
    /// For a head, the hidden state before each token.
    pub before: &'a [f32],
    pub first_cell: usize,
    pub first_position: usize,
    pub outputs: &'a [usize],
}

impl<'a> Piece<'a> {
    pub fn at(first_cell: usize, tokens: &'a [u32], outputs: &'a [usize]) -> Self {
        let first_position = first_cell;
        Self { role: Role::Main, tokens, segments: &[], before: &[], first_cell, first_position, outputs }
    }
}

pub struct Sequence {
    program: Arc<Program>,
    backend: Box<dyn Backend>,
    encoder_cells: usize,
    pub adapters: Vec<Scaled>,
}

impl Sequence {
    pub fn new(program: Program, start: &Start) -> Self {
        let program = Arc::new(program);
        let mut backend = start(program.clone());
        for group in 0..program.cache.groups.len() {
            (0..PAGES).for_each(|id| backend.allocate(BlockKind::Page(group), id).unwrap());
        }
        if program.cache.state_len > 0 {
            backend.allocate(BlockKind::State, 0).unwrap();
        }
        Self { program, backend, encoder_cells: 0, adapters: Vec::new() }
    }

    /// Runs a step, and appends its results to `rows`.
    pub fn run(&mut self, piece: Piece, rows: &mut Rows) {
        let Piece { role, tokens, first_cell, outputs, .. } = piece;
        if role == Role::Encoder {
            self.encoder_cells = tokens.len();
        }
        let pass = self.program.pass(role).unwrap();
        let is_recurrent = self.program.cache.state_len > 0 && role == Role::Main;
        let run = Run {
            rows: 0..tokens.len(),
            first_cell,
            pages: &vec![(0..PAGES).collect(); self.program.cache.groups.len()],
            state: is_recurrent.then_some(StateMove { from: (first_cell > 0).then_some(0), to: 0 }),
            trail: &[],
            encoder_cells: self.encoder_cells,
            adapters: &self.adapters,
        };
        let step = Step {
            role,
            causal: pass.causal,
            input: if role == Role::Head {
                Input::Paired(tokens, piece.before)
            } else {
                Input::Tokens(tokens)
            },
            positions: &(piece.first_position as u32..).take(tokens.len()).collect::<Vec<_>>(),
            segments: piece.segments,
            runs: &[run],
            outputs,
            logits: if pass.logits.is_some() { outputs.len() } else { 0 },
            top: None,
            imports: &[],
        };
        let results = self.backend.run(&step, &mut NoHooks).unwrap();
        rows.hidden.extend(results.hidden.chunks(pass.shape(pass.hidden).width).map(<[f32]>::to_vec));
        if let Some(logits) = pass.logits {
            rows.logits.extend(results.logits.chunks(pass.shape(logits).width).map(<[f32]>::to_vec));
        }
    }
}
