//! The ways in which a folder's tensors are laid out differently from GGUF's.

use chaski_formats::Tensor;

use super::Config;
use crate::grouping::ungrouped;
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

/// Turns a fused matrix that has each key head's queries, key and value in turn into one that has
/// all queries, then all keys, then all values.
pub(crate) fn ungroup_heads(_: &Config, settings: &Settings, weights: &mut Weights) -> Result<()> {
    let (heads, width) = (settings.count("attention.head_count")?, settings.head_width()?);
    weights.rewrite(&["attn_qkv.weight", "attn_qkv.bias"], |fused| {
        let rows = fused.shape().first().copied().unwrap_or(0);
        let groups = rows.saturating_sub(heads * width) / (2 * width);
        if !heads.is_multiple_of(groups) {
            return Err(Error::tensor(
                fused.name(),
                format!("has {rows} rows, which do not suit {heads} heads"),
            ));
        }
        reordered(fused, &ungrouped(groups, &[heads / groups * width, width, width]))
    })
}

/// Transposes each matrix of a stack, giving one matrix of all their rows.
pub(crate) fn transposed_stack(stack: &Tensor) -> Result<Tensor> {
    let &[count, rows @ (1..), (1..)] = stack.shape() else {
        return Err(Error::tensor(stack.name(), "is not a stack of matrices"));
    };
    let transposed = |index: usize| stack.slice_rows(index * rows..(index + 1) * rows)?.transposed();
    Ok(Tensor::concat_rows(&(0..count).map(transposed).collect::<Result<Vec<_>, _>>()?)?)
}

/// For norms that multiply by one more than their weights.
pub(crate) fn add_one(norm: &Tensor) -> Result<Tensor> {
    mapped(norm, |weight| weight + 1.0)
}
