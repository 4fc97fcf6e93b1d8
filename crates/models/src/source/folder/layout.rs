//! The ways in which a folder's tensors are laid out differently from GGUF's.

use chaski_formats::Tensor;

use super::Config;
use crate::source::{Settings, Weights};
use crate::{Error, Result};

/// Reorders a matrix's rows or a bias's numbers, which come in groups of `order.len()`.
pub(crate) fn reordered(tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
    let rows = tensor.shape().first().copied().unwrap_or(0);
    if rows == 0 || !rows.is_multiple_of(order.len()) {
        let problem = format!("has {rows} rows, which is not a multiple of {}", order.len());
        return Err(Error::tensor(tensor.name(), problem));
    }
    let chosen = (0..rows).map(|row| row - row % order.len() + order[row % order.len()]).collect();
    let matrix = tensor.reshaped(&[rows, tensor.shape()[1..].iter().product()])?;
    Ok(matrix.select_rows(chosen)?.reshaped(tensor.shape())?)
}

/// Applies a function to each number of a small tensor.
pub(crate) fn mapped(tensor: &Tensor, function: impl Fn(f32) -> f32) -> Result<Tensor> {
    let numbers: Vec<f32> = tensor.to_f32().into_iter().map(function).collect();
    Ok(Tensor::from_f32(tensor.name(), tensor.shape(), &numbers))
}

/// transformers turns a head's two halves together, where Llama and its GGUF files turn neighbours.
pub(crate) fn interleave_halves(_: &Config, settings: &Settings, weights: &mut Weights) -> Result<()> {
    let half = settings.head_width()? / 2;
    let order: Vec<usize> = (0..half).flat_map(|pair| [pair, half + pair]).collect();
    let turned = ["attn_q.weight", "attn_q.bias", "attn_k.weight", "attn_k.bias"];
    weights.rewrite(&turned, |tensor| reordered(tensor, &order))
}
