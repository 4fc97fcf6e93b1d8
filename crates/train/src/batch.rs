//! Examples laid end to end, with no padding.

use std::ops::Range;

use chaski_program::Rows;

use crate::Example;

#[derive(Default)]
pub(crate) struct Batch {
    pub tokens: Vec<usize>,
    /// Each row's place in its sequence.
    pub positions: Vec<usize>,
    /// The rows of each sequence.
    pub sequences: Vec<Range<usize>>,
    /// The rows that predict a scored token, ascending.
    pub outputs: Vec<usize>,
    /// The token that each of them predicts.
    pub targets: Vec<usize>,
}

impl Batch {
    pub fn new(examples: &[&Example]) -> Self {
        let mut batch = Self::default();
        for example in examples {
            let (start, rows) = (batch.tokens.len(), example.rows());
            batch.tokens.extend(example.tokens()[..rows].iter().map(|&token| token as usize));
            batch.positions.extend(0..rows);
            batch.sequences.push(start..start + rows);
            for index in example.scored() {
                batch.outputs.push(start + index - 1);
                batch.targets.push(example.tokens()[index] as usize);
            }
        }
        batch
    }

    /// How many rows of tokens or of outputs it has.
    pub fn count(&self, rows: Rows) -> usize {
        if rows == Rows::Tokens { self.tokens.len() } else { self.outputs.len() }
    }

    /// The position of the token behind a row of tokens or of outputs.
    pub fn position(&self, rows: Rows, row: usize) -> usize {
        self.positions[if rows == Rows::Tokens { row } else { self.outputs[row] }]
    }

    /// A sequence's rows of tokens or of outputs.
    pub fn rows_of(&self, rows: Rows, sequence: usize) -> Range<usize> {
        let tokens = self.sequences[sequence].clone();
        let before = |token| self.outputs.partition_point(|&output| output < token);
        if rows == Rows::Tokens { tokens } else { before(tokens.start)..before(tokens.end) }
    }
}
