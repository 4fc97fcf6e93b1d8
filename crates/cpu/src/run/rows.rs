//! Stages whose ops treat each row apart.

use chaski_program::{Input, KvSlot, Lookup, Op, PAGE_CELLS, Value};

use super::products::Batching;
use super::{Runner, kernels};
use crate::isa::with_simd;
use crate::schedule::{BufferId, RowWork};
use crate::simd::Simd;

impl Runner<'_> {
    pub(super) fn run_rows(&self, work: &[RowWork], rows: usize) {
        self.for_each_row(rows, |row| {
            for work in work {
                match work {
                    RowWork::Node { index, angles } => {
                        with_simd!(self.isa, |simd| self.run_node(simd, Value(*index), *angles, row));
                    }
                    RowWork::Angles { rope, buffer } => {
                        let rope = &self.program.ropes[rope.0];
                        // SAFETY: this row is this item's.
                        let angles =
                            unsafe { self.buffers[*buffer].row(row, 2 * rope.frequencies.len()).get_mut() };
                        rope.angles(self.step.positions[row] as f32, rope.magnitude, angles);
                    }
                    RowWork::Prepare { input, columns, layout, operand } => {
                        let batch = Batching::of(0..rows).holding(row);
                        let (input, within) = (&self.input(*input, row)[columns.clone()], row - batch.start);
                        // SAFETY: this row is this item's.
                        unsafe { layout.prepare(self.isa, input, self.batch(*operand, rows, batch), within) };
                    }
                }
            }
        });
    }

    /// Neighbouring rows share cache lines in operands and pages, so many rows go in fours.
    pub(super) fn for_each_row(&self, rows: usize, job: impl Fn(usize) + Sync) {
        let together = (rows / (4 * self.pool.threads())).clamp(1, 4);
        self.pool.for_each(rows.div_ceil(together), |item| {
            (item * together..rows.min((item + 1) * together)).for_each(&job);
        });
    }

    #[inline(always)]
    fn run_node<I: Simd>(&self, simd: I, value: Value, angles: Option<BufferId>, row: usize) {
        // SAFETY: this row is this item's, and a result never shares a buffer with its inputs.
        let result = unsafe { self.row(value, row).get_mut() };
        let read = |value: &Value| self.input(*value, row);
        match &self.pass.nodes[value.0].op {
            Op::Embed { table, by } => match (by, self.step.input) {
                (Lookup::Input, Input::Embeddings(numbers) | Input::Paired(_, numbers)) => {
                    result.copy_from_slice(&numbers[row * result.len()..][..result.len()]);
                }
                _ => {
                    let index = self.step.lookup(*by, row);
                    self.matrices[table.0].read_row(index, result);
                    self.adapt_embedding(value, row, index, result);
                }
            },
            Op::Norm { input, norm } => kernels::normalise(simd, norm, read(input), result),
            Op::Rope { input, rope } => {
                let rope = &self.program.ropes[rope.0];
                let token_row = self.step.selected(self.pass.shape(value).rows, row);
                let angles = self.buffers[angles.expect("a rotation has angles")]
                    .row(token_row, 2 * rope.frequencies.len());
                result.copy_from_slice(read(input));
                // SAFETY: the angles were written before their first use, and never again.
                rope.rotate(unsafe { angles.get() }, result);
            }
            Op::StoreKv { key, value, slot } => self.store(simd, read(key), read(value), *slot, row),
            Op::Add { left, right } => {
                for (result, (left, right)) in result.iter_mut().zip(read(left).iter().zip(read(right))) {
                    *result = left + right;
                }
            }
            Op::Scale { input, factors } => {
                result.copy_from_slice(read(input));
                kernels::scale(factors, result);
            }
            Op::Activate { input, function, gated } => {
                kernels::activate(simd, *function, read(input), gated.as_ref().map(read), result);
            }
            Op::Join { parts, groups } => {
                let mut rest = &mut *result;
                for group in 0..*groups {
                    for part in parts {
                        let source = read(&part.value);
                        let columns = &source[group * source.len() / groups..][part.columns.clone()];
                        rest.split_off_mut(..columns.len())
                            .expect("a checked shape")
                            .copy_from_slice(columns);
                    }
                }
            }
            Op::Select { input, rows } => {
                result.copy_from_slice(self.input(*input, self.step.selected(*rows, row)))
            }
            op => unreachable!("{} has a stage of its own", op.kind()),
        }
        if self.is_adapted {
            self.add_offsets(value, row, result);
        }
    }

    #[inline(always)]
    fn store<I: Simd>(&self, simd: I, keys: &[f32], values: &[f32], slot: KvSlot, row: usize) {
        let (run, layer) = (self.step.run_of(row), self.program.cache.layer(slot));
        let (layout, cell) = (&self.blocks.layouts[slot.group].layers[slot.layer], run.cell(row));
        let page = self.blocks.pages[slot.group].view(run.pages[slot.group][cell / PAGE_CELLS]);
        let heads = keys.chunks_exact(layer.key_width).zip(values.chunks_exact(layer.value_width));
        for (index, (key, value)) in heads.enumerate() {
            let head = layout.head(page, index);
            // SAFETY: no two rows of a step store the same cell, and nothing reads pages in this stage.
            unsafe {
                layout.keys.store(simd, head, cell % PAGE_CELLS, key);
                layout.values.store(simd, head, cell % PAGE_CELLS, value);
            }
        }
    }
}
