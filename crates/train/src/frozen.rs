//! A matrix that training leaves as it is, in its file's type.

use std::io;
use std::ops::Range;

use chaski_cpu::toolkit::{Grid, Packed};
use chaski_formats::{Tensor, WeightType};

use crate::sheet::{Machine, Sheet};

/// What a quantised matrix's transpose is rounded to. Its blocks run the other way, so no type
/// could hold it exactly; this one's error is far below that of any smaller type's own rounding.
const TRANSPOSE: WeightType = WeightType::Q8_0;
/// Rows that are decoded at a time where there is no transpose.
const STRIPE_ROWS: usize = 192;

/// Which products a matrix is packed for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Uses {
    pub forward: bool,
    pub backward: bool,
}

impl Uses {
    fn transposes(self, tensor: &Tensor) -> bool {
        let is_quantised = tensor.weight_type().coding().is_some();
        self.backward && is_quantised && tensor.rows().is_multiple_of(TRANSPOSE.block_weights())
    }

    /// The memory that they take.
    pub fn bytes(self, tensor: &Tensor) -> usize {
        usize::from(self.forward) * tensor.byte_len()
            + usize::from(self.transposes(tensor)) * TRANSPOSE.bytes_for(tensor.rows() * tensor.columns())
    }
}

pub(crate) struct Frozen {
    tensor: Tensor,
    packed: Option<Packed>,
    transpose: Option<Packed>,
}

impl Frozen {
    pub fn new(machine: &Machine, tensor: &Tensor, uses: Uses) -> io::Result<Self> {
        let shape = [tensor.rows(), tensor.columns()];
        let pack = || machine.kit.pack(tensor.weight_type(), shape, |rows| tensor.row_bytes(rows));
        let mut frozen =
            Self { tensor: tensor.clone(), packed: uses.forward.then(pack).transpose()?, transpose: None };
        frozen.transpose = uses.transposes(tensor).then(|| frozen.pack_transpose(machine)).transpose()?;
        tensor.release(0..tensor.rows());
        Ok(frozen)
    }

    fn pack_transpose(&self, machine: &Machine) -> io::Result<Packed> {
        let (rows, columns) = (self.tensor.rows(), self.tensor.columns());
        let encode = TRANSPOSE.encoder().expect("Q8_0 can be written");
        let line_bytes = TRANSPOSE.bytes_for(rows);
        let mut stored = vec![0; columns * line_bytes];
        for stripe in self.stripes() {
            let place = TRANSPOSE.bytes_for(stripe.start)..TRANSPOSE.bytes_for(stripe.end);
            let turned = machine.transposed(self.decode(machine, stripe).grid());
            for (column, line) in stored.chunks_exact_mut(line_bytes).enumerate() {
                encode(turned.row(column), &mut line[place.clone()]);
            }
        }
        machine.kit.pack(TRANSPOSE, [columns, rows], |lines| {
            &stored[lines.start * line_bytes..lines.end * line_bytes]
        })
    }

    fn stripes(&self) -> impl Iterator<Item = Range<usize>> {
        let rows = self.tensor.rows();
        (0..rows).step_by(STRIPE_ROWS).map(move |top| top..rows.min(top + STRIPE_ROWS))
    }

    fn decode(&self, machine: &Machine, rows: Range<usize>) -> Sheet {
        let (stored, kind) = (self.tensor.row_bytes(rows.clone()), self.tensor.weight_type());
        let row_bytes = stored.len() / rows.len();
        machine.fill(rows.len(), self.tensor.columns(), |row, weights| {
            kind.decode(&stored[row * row_bytes..][..row_bytes], weights);
        })
    }

    pub fn look_up(&self, machine: &Machine, rows: &[usize]) -> Sheet {
        machine.fill(rows.len(), self.tensor.columns(), |index, weights| {
            self.tensor.weight_type().decode(&self.tensor.row_bytes(rows[index]..rows[index] + 1), weights);
        })
    }

    /// `input × matrixᵀ`, with the bits that inference gives.
    pub fn forward(&self, machine: &Machine, input: Grid) -> Sheet {
        machine.multiply(self.packed.as_ref().expect("a projection's matrix is packed"), input)
    }

    /// `gradient × matrix`.
    pub fn backward(&self, machine: &Machine, gradient: Grid) -> Sheet {
        if let Some(transpose) = &self.transpose {
            return machine.multiply(transpose, gradient);
        }
        let mut sums = machine.zeros(gradient.rows(), self.tensor.columns());
        for stripe in self.stripes() {
            machine.add_product(
                &mut sums,
                gradient.across(stripe.clone()),
                self.decode(machine, stripe).grid(),
            );
        }
        sums
    }
}
