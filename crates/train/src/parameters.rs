//! The numbers that training changes, and where the program's weights lie among them.

use chaski_cpu::toolkit::Grid;
use chaski_formats::Tensor;

use crate::sheet::{Machine, Sheet};
use crate::vector::add_scaled;

/// A tensor that is being trained, named and laid out as in the file that it will be written to.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Such as `blk.0.attn_q.weight.lora_a`.
    pub name: String,
    /// Outermost first.
    pub shape: Vec<usize>,
    /// Row after row.
    pub values: Vec<f32>,
}

impl Parameter {
    /// A copy, in F32.
    pub fn to_tensor(&self) -> Tensor {
        Tensor::from_f32(&self.name, &self.shape, &self.values)
    }
}

/// A number for each of each parameter's values.
pub(crate) type Gradients = [Vec<f32>];

pub(crate) fn zeros_like(parameters: &[Parameter]) -> Vec<Vec<f32>> {
    parameters.iter().map(|parameter| vec![0.0; parameter.values.len()]).collect()
}

/// Some rows of a parameter. A program cuts up and reorders the tensors of its file.
#[derive(Clone)]
pub(crate) struct Place {
    pub parameter: usize,
    pub rows: Vec<usize>,
    pub width: usize,
}

impl Place {
    pub fn read(&self, machine: &Machine, parameters: &[Parameter]) -> Sheet {
        machine.gather(Grid::new(&parameters[self.parameter].values, self.width), &self.rows)
    }

    /// Its rows with these indexes.
    pub fn select(&self, indexes: &[usize]) -> Self {
        Self { rows: indexes.iter().map(|&index| self.rows[index]).collect(), ..*self }
    }

    /// Adds `factor` times a gradient, which has a row for each of its rows.
    pub fn learn(&self, gradients: &mut Gradients, factor: f32, gradient: &[f32]) {
        let sums = &mut gradients[self.parameter];
        for (row, terms) in self.rows.iter().zip(gradient.chunks_exact(self.width)) {
            add_scaled(&mut sums[row * self.width..][..self.width], factor, terms);
        }
    }
}
