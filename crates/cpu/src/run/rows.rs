//! Stages whose ops treat each row apart.

use std::ops::Range;

use chaski_program::{Input, KvSlot, Lookup, Op, PAGE_CELLS, Value};

use super::products::Batching;
use super::{Runner, kernels};
use crate::isa::with_simd;
use crate::matrix::{Columns, MAX_SPAN};
use crate::schedule::{BufferId, Prepare, RowWork};
use crate::simd::Simd;

/// Threads share a wide row in strips of this many columns.
const STRIP_COLUMNS: usize = 4 * MAX_SPAN;

impl Runner<'_> {
    pub(super) fn run_rows(&self, work: &[RowWork], rows: usize) {
        if rows < self.pool.threads()
            && let Some(width) = self.width_of_activation(work)
        {
            let strips = width.div_ceil(STRIP_COLUMNS);
            return self.pool.for_each(rows * strips, |item| {
                let first = item % strips * STRIP_COLUMNS;
                self.run_strip(work, rows, item / strips, first..width.min(first + STRIP_COLUMNS));
            });
        }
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
                    RowWork::Prepare(prepare) => self.prepare(prepare, rows, row, 0..prepare.columns.len()),
                }
            }
        });
    }

    fn prepare(&self, prepare: &Prepare, rows: usize, row: usize, part: Range<usize>) {
        let batch = Batching::of(0..rows).holding(row);
        let (input, within) = (self.row(prepare.input, row).part(prepare.columns.clone()), row - batch.start);
        let batch = self.batch(prepare.operand, rows, batch);
        // SAFETY: this part of this row is this item's.
        unsafe {
            prepare.layout.prepare(
                self.isa,
                input.part(part.clone()).get(),
                Columns { first: part.start, of: input.len() },
                batch,
                within,
            )
        };
    }

    /// If the stage only activates rows and prepares them, so that threads can share one row.
    fn width_of_activation(&self, work: &[RowWork]) -> Option<usize> {
        let [RowWork::Node { index, .. }, rest @ ..] = work else { return None };
        let (value, node) = (Value(*index), &self.pass.nodes[*index]);
        let width = node.shape.width;
        let is_whole = |work: &RowWork| matches!(work, RowWork::Prepare(prepare) if prepare.input == value && prepare.columns == (0..width));
        let activates = matches!(node.op, Op::Activate { input, .. } if self.width(input) == width);
        (activates && rest.iter().all(is_whole)).then_some(width)
    }

    fn run_strip(&self, work: &[RowWork], rows: usize, row: usize, columns: Range<usize>) {
        for work in work {
            match work {
                RowWork::Node { index, .. } => self.activate(Value(*index), row, columns.clone()),
                RowWork::Prepare(prepare) => self.prepare(prepare, rows, row, columns.clone()),
                RowWork::Angles { .. } => unreachable!("angles are never cut into strips"),
            }
        }
    }

    fn activate(&self, value: Value, row: usize, columns: Range<usize>) {
        let Op::Activate { input, function, gated } = self.pass.nodes[value.0].op else {
            unreachable!("only activations are cut into strips")
        };
        // SAFETY: these columns of this row are this item's.
        let result = unsafe { self.row(value, row).part(columns.clone()).get_mut() };
        let read = |value| &self.input(value, row)[columns.clone()];
        with_simd!(self.isa, |simd| kernels::activate(simd, function, read(input), gated.map(read), result));
        if self.is_adapted {
            self.add_offsets(value, row, columns.start, result);
        }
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
            Op::Import { slot } => {
                result.copy_from_slice(&self.step.imports[*slot][row * result.len()..][..result.len()]);
            }
            op => unreachable!("{} has a stage of its own", op.kind()),
        }
        if self.is_adapted {
            self.add_offsets(value, row, 0, result);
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
