//! What a row's adapters add to a node's results.

use super::rows::dot;
use crate::{Factor, LowRank, Role, Scaled, Value};

/// The adapters of one row, at one node.
pub(super) struct Adapting<'a> {
    pub adapters: &'a [Scaled],
    pub role: Role,
    pub node: Value,
}

impl Adapting<'_> {
    /// Adds to the product of the node's matrix number `matrix` with `input`.
    pub fn product(&self, matrix: usize, input: &[f32], result: &mut [f32]) {
        let lower = |down: &Factor, row| {
            dot(&(0..input.len()).map(|column| down.at(row, column)).collect::<Vec<_>>(), input)
        };
        self.raise(matrix, lower, result);
    }

    /// Adds to row `index` of the node's table.
    pub fn embedding(&self, index: usize, result: &mut [f32]) {
        self.raise(0, |down, row| down.at(row, index), result);
    }

    pub fn offset(&self, result: &mut [f32]) {
        for Scaled { adapter, scale } in self.adapters {
            let offset = adapter.change(self.role, self.node).and_then(|change| change.offset.as_deref());
            result.iter_mut().zip(offset.unwrap_or_default()).for_each(|(x, term)| *x += scale * term);
        }
    }

    fn raise(&self, matrix: usize, lower: impl Fn(&Factor, usize) -> f32, result: &mut [f32]) {
        for Scaled { adapter, scale } in self.adapters {
            let Some(low_rank) = adapter.low_rank(self.role, self.node, matrix) else { continue };
            let (LowRank { down, up, multiplier }, rows) = (low_rank, 0..low_rank.rank());
            let lowered: Vec<f32> = rows.clone().map(|row| lower(down, row)).collect();
            for (column, x) in result.iter_mut().enumerate() {
                let weights: Vec<f32> = rows.clone().map(|row| up.at(row, column)).collect();
                *x += scale * multiplier * dot(&weights, &lowered);
            }
        }
    }
}
