//! A program's weights during training: products with them, and their gradients.

use std::collections::HashMap;

use chaski_cpu::toolkit::Grid;
use chaski_program::{MatrixId, Projection, Vector};

use crate::frozen::Frozen;
use crate::parameters::{Gradients, Parameter, Place};
use crate::sheet::{Machine, Sheet};
use crate::vector::add_scaled;

/// LoRA's term, `scale · up · down`.
#[derive(Clone)]
pub(crate) struct LowRank {
    /// A row for each rank.
    pub down: Place,
    /// A row for each output.
    pub up: Place,
    pub scale: f32,
}

#[allow(clippy::large_enum_variant, reason = "the weights behind either are far larger")]
pub(crate) enum Matrix {
    Frozen(Frozen, Option<LowRank>),
    Trained(Place),
}

/// A vector of the program that is `factor` times some numbers of a parameter.
#[derive(Clone)]
pub(crate) struct TrainedVector {
    pub place: Place,
    pub factor: f32,
}

pub(crate) struct Weights {
    pub machine: Machine,
    pub parameters: Vec<Parameter>,
    pub matrices: Vec<Matrix>,
    /// By the address of the copy that an op holds.
    pub vectors: HashMap<usize, TrainedVector>,
}

impl Weights {
    fn read(&self, place: &Place) -> Sheet {
        place.read(&self.machine, &self.parameters)
    }

    /// `input × placeᵀ`.
    fn apply(&self, place: &Place, input: Grid) -> Sheet {
        self.machine.product(input, self.machine.transposed(self.read(place).grid()).grid())
    }

    pub fn look_up(&self, table: MatrixId, rows: &[usize]) -> Sheet {
        match &self.matrices[table.0] {
            Matrix::Frozen(frozen, _) => frozen.look_up(&self.machine, rows),
            Matrix::Trained(place) => self.read(&place.select(rows)),
        }
    }

    pub fn learn_rows(&self, gradients: &mut Gradients, table: MatrixId, rows: &[usize], gradient: &Sheet) {
        if let Matrix::Trained(place) = &self.matrices[table.0] {
            place.select(rows).learn(gradients, 1.0, gradient);
        }
    }

    /// If `vector` is trained, has `add` sum its gradient onto zeros.
    pub fn learn(&self, gradients: &mut Gradients, vector: Option<&Vector>, add: impl FnOnce(&mut [f32])) {
        if let Some(trained) = vector.and_then(|vector| self.vectors.get(&vector.as_ptr().addr())) {
            let mut gradient = vec![0.0; trained.place.rows.len()];
            add(&mut gradient);
            trained.place.learn(gradients, trained.factor, &gradient);
        }
    }

    /// Learns a vector that was added along each row.
    pub fn learn_bias(&self, gradients: &mut Gradients, bias: Option<&Vector>, gradient: &Sheet) {
        self.learn(gradients, bias, |sums| {
            gradient.chunks_exact(sums.len()).for_each(|terms| add_scaled(sums, 1.0, terms));
        });
    }

    pub fn project(&self, projection: &Projection, input: Grid) -> Sheet {
        let machine = &self.machine;
        let (mut result, low_rank) = match &self.matrices[projection.matrix.0] {
            Matrix::Frozen(frozen, low_rank) => (frozen.forward(machine, input), low_rank.as_ref()),
            Matrix::Trained(place) => (self.apply(place, input), None),
        };
        machine.scale(&mut result, &[projection.scale]);
        if let Some(LowRank { down, up, scale }) = low_rank {
            let mut narrow = self.apply(down, input);
            machine.kit.scale(&[*scale], &mut narrow);
            machine.add_product(&mut result, narrow.grid(), machine.transposed(self.read(up).grid()).grid());
        }
        if let Some(bias) = &projection.bias {
            machine.each_row(&mut result, |_, row| add_scaled(row, 1.0, bias));
        }
        result
    }

    /// Learns from the gradient of a projection's result, and gives its input's if that is `wanted`.
    /// Only a matrix that learns needs the `input`.
    pub fn project_back(
        &self,
        gradients: &mut Gradients,
        projection: &Projection,
        input: Option<Grid>,
        gradient: &Sheet,
        wanted: bool,
    ) -> Option<Sheet> {
        let machine = &self.machine;
        let input = || input.expect("the input of a matrix that learns is kept");
        // Sums over the rows: `leftᵀ × right`.
        let across_rows =
            |left: &Sheet, right| machine.product(machine.transposed(left.grid()).grid(), right);
        self.learn_bias(gradients, projection.bias.as_ref(), gradient);
        let (mut back, low_rank) = match &self.matrices[projection.matrix.0] {
            Matrix::Frozen(frozen, low_rank) => {
                (wanted.then(|| frozen.backward(machine, gradient.grid())), low_rank.as_ref())
            }
            Matrix::Trained(place) => {
                place.learn(gradients, projection.scale, &across_rows(gradient, input()));
                (wanted.then(|| machine.product(gradient.grid(), self.read(place).grid())), None)
            }
        };
        back.iter_mut().for_each(|back| machine.scale(back, &[projection.scale]));
        if let Some(LowRank { down, up, scale }) = low_rank {
            let turned = across_rows(&self.apply(down, input()), gradient.grid());
            up.learn(gradients, *scale, &machine.transposed(turned.grid()));
            let mut narrow = machine.product(gradient.grid(), self.read(up).grid());
            machine.kit.scale(&[*scale], &mut narrow);
            down.learn(gradients, 1.0, &across_rows(&narrow, input()));
            if let Some(back) = &mut back {
                machine.add_product(back, narrow.grid(), self.read(down).grid());
            }
        }
        back
    }
}
