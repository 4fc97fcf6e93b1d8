//! A matrix and its bias, which can be cut up before they join the program.

use std::ops::Range;

use chaski_formats::{Tensor, WeightType};
use chaski_program::{MatrixId, Op, Origin, Projection, Value};

use super::Net;
use super::net::expect_shape;
use crate::grouping::ungrouped;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Linear {
    scope: String,
    name: String,
    origins: Vec<Origin>,
    weight: Tensor,
    bias: Option<Vec<f32>>,
    /// Multiply the weights. Types such as NVFP4 keep one for each matrix of a stack.
    scales: Vec<f32>,
}

impl Linear {
    /// A stack of matrices, such as a layer's experts, counts as one matrix of all their rows.
    pub fn take(net: &mut Net, name: &str) -> Result<Self> {
        let weight = net.tensor(&format!("{name}.weight"))?;
        let bias = net.optional_tensor(&format!("{name}.bias"));
        if let Some(bias) = bias.as_ref().filter(|bias| bias.rows() * bias.columns() != weight.rows()) {
            expect_shape(bias, &[weight.rows()])?;
        }
        let scales = match net.optional_tensor(&format!("{name}.scale")) {
            None => vec![1.0],
            Some(scales) => {
                let (numbers, stacked) = (scales.to_f32(), weight.shape().iter().rev().skip(2).product());
                if ![1, stacked].contains(&numbers.len()) || !numbers.iter().all(|scale| scale.is_finite()) {
                    return Err(Error::tensor(scales.name(), "is not one number for each matrix"));
                }
                numbers
            }
        };
        let scope = net.scope.clone();
        let origins = vec![Origin::whole(&format!("{scope}{name}.weight"), weight.shape())];
        Ok(Self {
            scope,
            name: name.to_owned(),
            origins,
            weight,
            bias: bias.map(|bias| bias.to_f32()),
            scales,
        })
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
    fn part(&self, name: &str, rows: Range<usize>) -> Result<Self> {
        let weight = self.weight.slice_rows(rows.clone())?;
        let mut origins: Vec<_> = self.origins.iter().map(|origin| origin.part(rows.clone())).collect();
        if name != self.name {
            origins.push(Origin::whole(&format!("{}{name}.weight", self.scope), weight.shape()));
        }
        let bias = self.bias.as_ref().map(|bias| bias[rows].to_vec());
        let (scope, scales) = (self.scope.clone(), self.scales.clone());
        Ok(Self { scope, name: name.to_owned(), origins, weight, bias, scales })
    }

    /// Cuts it into `count` equal parts.
    pub fn parts(&self, count: usize) -> Result<Vec<Self>> {
        let rows = self.rows_in_each(count)?;
        let part = |index: usize| {
            let mut part = self.part(&self.name, index * rows..(index + 1) * rows)?;
            if self.scales.len() == count {
                part.scales = vec![self.scales[index]];
            }
            Ok(part)
        };
        (0..count).map(part).collect()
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

    /// Like [`Self::split`], where each of `groups` groups of rows has its own piece of each part.
    pub fn split_groups<const N: usize>(self, groups: usize, parts: [(&str, usize); N]) -> Result<[Self; N]> {
        let sizes = parts.map(|part| part.1);
        let mut whole = self.expect_rows(groups * sizes.iter().sum::<usize>())?;
        let order = ungrouped(groups, &sizes);
        whole.bias = whole.bias.map(|bias| order.iter().map(|&row| bias[row]).collect());
        whole.origins = whole.origins.iter().map(|origin| origin.reordered(&order)).collect();
        whole.weight = whole.weight.select_rows(order)?;
        whole.split(parts.map(|(name, rows)| (name, groups * rows)))
    }

    /// The product in the other direction, which has no bias.
    pub fn transposed(self) -> Result<Self> {
        let is_float = self.weight.weight_type().coding().is_none();
        let weight = if is_float { self.weight } else { self.weight.converted(WeightType::F16)? };
        let origins = vec![Origin { transposed: true, ..self.origins[0].clone() }];
        Ok(Self { weight: weight.transposed()?, bias: None, origins, ..self })
    }

    pub fn with_bias(self, bias: &Tensor) -> Result<Self> {
        expect_shape(bias, &[self.rows()])?;
        Ok(Self { bias: Some(bias.to_f32()), ..self })
    }

    /// Some files fuse matrices and keep their biases apart, under the parts' names.
    pub fn with_own_bias(self, net: &mut Net) -> Result<Self> {
        match self.bias.is_none().then(|| net.optional_tensor(&format!("{}.bias", self.name))).flatten() {
            Some(bias) => self.with_bias(&bias),
            None => Ok(self),
        }
    }

    pub fn halves(self, first: &str, second: &str) -> Result<[Self; 2]> {
        let rows = self.rows_in_each(2)?;
        self.split([(first, rows), (second, rows)])
    }

    /// For the ops that hold several projections.
    pub fn projection(self, net: &mut Net) -> Result<Projection> {
        let matrix = net.ops.matrix(self.weight.clone());
        self.of_matrix(net, matrix)
    }

    fn of_matrix(self, net: &mut Net, matrix: MatrixId) -> Result<Projection> {
        let [scale] = self.scales[..] else {
            return Err(Error::tensor(self.weight.name(), "has several scales, but is used as one matrix"));
        };
        net.ops.set_origins(matrix, self.origins);
        Ok(Projection { matrix, scale, bias: self.bias.map(Into::into) })
    }

    /// Applies several to one input, side by side, so that a back end can fuse them.
    pub fn apply_all<const N: usize>(all: [Self; N], net: &mut Net, input: Value) -> Result<[Value; N]> {
        let mut products = [input; N];
        for (product, linear) in products.iter_mut().zip(all) {
            *product = linear.apply(net, input)?;
        }
        Ok(products)
    }

    pub fn apply(self, net: &mut Net, input: Value) -> Result<Value> {
        let weight = self.weight.reshaped(&[self.rows(), self.columns()])?;
        let matrix = net.named_matrix(&self.name, weight);
        let name = self.name.clone();
        let projection = self.of_matrix(net, matrix)?;
        Ok(net.ops.push_named(&name, Op::Linear { input, projection }))
    }
}
