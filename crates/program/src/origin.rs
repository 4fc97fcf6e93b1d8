//! Where a program's matrices lie in its model's tensors.

use std::ops::Range;
use std::sync::Arc;

/// Some rows of a tensor in a GGUF file, where a stack of matrices counts as one of all their rows.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The tensor's name, such as `blk.0.attn_qkv.weight`.
    pub tensor: Arc<str>,
    /// The tensor's shape.
    pub shape: Arc<[usize]>,
    /// The order that the tensor's rows were put in first, if not their own.
    pub order: Option<Arc<[usize]>>,
    /// Which rows, in that order.
    pub range: Range<usize>,
    /// Whether those rows are the matrix's columns.
    pub transposed: bool,
}

impl Origin {
    /// All of a tensor.
    pub fn whole(tensor: &str, shape: &[usize]) -> Self {
        let range = 0..shape.iter().rev().skip(1).product();
        Self { tensor: tensor.into(), shape: shape.into(), order: None, range, transposed: false }
    }

    /// Its rows of the tensor.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = usize> {
        self.range.clone().map(|row| self.order.as_ref().map_or(row, |order| order[row]))
    }

    /// Some of its rows.
    pub fn part(&self, rows: Range<usize>) -> Self {
        Self { range: self.range.start + rows.start..self.range.start + rows.end, ..self.clone() }
    }

    /// Its rows in another order.
    pub fn reordered(&self, order: &[usize]) -> Self {
        let rows: Vec<usize> = self.rows().collect();
        let order: Arc<[usize]> = order.iter().map(|&row| rows[row]).collect();
        Self { range: 0..order.len(), order: Some(order), ..self.clone() }
    }
}
