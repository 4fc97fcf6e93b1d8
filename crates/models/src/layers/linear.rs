//! A matrix and its bias, which can be cut up before they join the program.

use std::ops::Range;

use chaski_formats::Tensor;
use chaski_program::{Op, Projection, Value};

use super::Net;
use super::net::expect_shape;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Linear {
    name: String,
    weight: Tensor,
    bias: Option<Vec<f32>>,
    /// Multiplies the weights. Types such as NVFP4 keep one for each tensor.
    scale: f32,
}

impl Linear {
    /// A stack of matrices, such as a layer's experts, counts as one matrix of all their rows.
    pub fn take(net: &mut Net, name: &str) -> Result<Self> {
        let weight = net.tensor(&format!("{name}.weight"))?;
        let bias = net.optional_tensor(&format!("{name}.bias"));
        if let Some(bias) = bias.as_ref().filter(|bias| bias.rows() * bias.columns() != weight.rows()) {
            expect_shape(bias, &[weight.rows()])?;
        }
        let scale = match net.optional_tensor(&format!("{name}.scale")) {
            None => 1.0,
            Some(scale) => match scale.to_f32()[..] {
                [number] if number.is_normal() => number,
                _ => return Err(Error::tensor(scale.name(), "is not the single scale that Chaski supports")),
            },
        };
        Ok(Self { name: name.to_owned(), weight, bias: bias.map(|bias| bias.to_f32()), scale })
    }

    pub fn rows(&self) -> usize {
        self.weight.rows()
    }

    pub fn columns(&self) -> usize {
        self.weight.columns()
    }

    pub fn expect_rows(self, rows: usize) -> Result<Self> {
        if self.rows() != rows {
            expect_shape(&self.weight, &[rows, self.columns()])?;
        }
        Ok(self)
    }

    /// How many rows each of `parts` equal parts has.
    pub fn rows_in_each(&self, parts: usize) -> Result<usize> {
        if self.rows() == 0 || !self.rows().is_multiple_of(parts) {
            let problem = format!("has {} rows, which is not a multiple of {parts}", self.rows());
            return Err(Error::tensor(self.weight.name(), problem));
        }
        Ok(self.rows() / parts)
    }

    /// A view of some outputs, under a name of its own.
    pub fn part(&self, name: &str, rows: Range<usize>) -> Result<Self> {
        let weight = self.weight.slice_rows(rows.clone())?;
        let bias = self.bias.as_ref().map(|bias| bias[rows].to_vec());
        Ok(Self { name: name.to_owned(), weight, bias, scale: self.scale })
    }

    /// Cuts it into `count` equal parts.
    pub fn parts(&self, count: usize) -> Result<Vec<Self>> {
        let rows = self.rows_in_each(count)?;
        (0..count).map(|part| self.part(&self.name, part * rows..(part + 1) * rows)).collect()
    }

    /// Cuts it into consecutive parts of these names and sizes, which must use it up.
    pub fn split<const N: usize>(self, parts: [(&str, usize); N]) -> Result<[Self; N]> {
        let whole = self.expect_rows(parts.iter().map(|part| part.1).sum())?;
        let (mut pieces, mut start) = ([(); N].map(|()| whole.clone()), 0);
        for (piece, (name, rows)) in pieces.iter_mut().zip(parts) {
            *piece = whole.part(name, start..start + rows)?;
            start += rows;
        }
        Ok(pieces)
    }

    pub fn halves(self, first: &str, second: &str) -> Result<[Self; 2]> {
        let rows = self.rows_in_each(2)?;
        self.split([(first, rows), (second, rows)])
    }

    /// For the ops that hold several projections, and so cannot scale one.
    pub fn projection(self, net: &mut Net) -> Result<Projection> {
        if self.scale != 1.0 {
            return Err(Error::Unsupported(format!("a separate scale for {}", self.weight.name())));
        }
        Ok(Projection { matrix: net.matrix(self.weight)?, bias: self.bias.map(Into::into) })
    }

    pub fn apply(self, net: &mut Net, input: Value) -> Result<Value> {
        let weight = self.weight.reshaped(&[self.rows(), self.columns()])?;
        // Rounding a router or a classifier saves nothing, and changes its choices.
        let decides = self.name.starts_with("ffn_gate_inp") || self.name.starts_with("cls");
        let matrix = if decides { net.ops.matrix(weight) } else { net.matrix(weight)? };
        let bias = self.bias.map(|bias| bias.iter().map(|bias| bias / self.scale).collect());
        let product =
            net.ops.push_named(&self.name, Op::Linear { input, projection: Projection { matrix, bias } });
        Ok(net.ops.scale(product, self.scale))
    }
}
