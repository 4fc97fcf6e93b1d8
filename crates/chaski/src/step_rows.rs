//! Gathers a step's rows, in buffers that last from step to step.

use chaski_program::{Input, Role, Run, Step};

#[derive(Default)]
pub(crate) struct StepRows {
    pub tokens: Vec<u32>,
    /// Stand in for the tokens, if there are any.
    pub embeddings: Vec<f32>,
    pub positions: Vec<u32>,
    pub segments: Vec<u32>,
    /// The rows that want logits and a hidden state.
    pub with_logits: Vec<usize>,
    /// The rows that want only a hidden state. Their results follow the others'.
    pub hidden_only: Vec<usize>,
    outputs: Vec<usize>,
}

impl StepRows {
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.embeddings.clear();
        self.positions.clear();
        self.segments.clear();
        self.with_logits.clear();
        self.hidden_only.clear();
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn step<'a>(&'a mut self, role: Role, causal: bool, runs: &'a [Run<'a>]) -> Step<'a> {
        self.outputs.clear();
        self.outputs.extend(self.with_logits.iter().chain(&self.hidden_only));
        Step {
            role,
            causal,
            input: match self.embeddings[..] {
                [] => Input::Tokens(&self.tokens),
                _ => Input::Embeddings(&self.embeddings),
            },
            positions: &self.positions,
            segments: &self.segments,
            runs,
            outputs: &self.outputs,
            logits: self.with_logits.len(),
            top: None,
            imports: &[],
        }
    }
}
