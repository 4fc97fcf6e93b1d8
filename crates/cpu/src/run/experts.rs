//! Mixtures of experts. The tokens that chose an expert share one product with it.

use std::cell::RefCell;
use std::ops::Range;

use chaski_program::{Experts, Projection, Value};

use super::products::{Batching, Tasks};
use super::{Runner, kernels};
use crate::isa::with_simd;
use crate::matrix::{Batch, Columns};
use crate::memory::{View, with_scratch};
use crate::schedule::ExpertBuffers;

/// Each choice of an expert gets a slot, a row of the mixture's buffers. An expert's are adjacent.
#[derive(Default)]
pub struct Lists {
    /// For each token in turn, its experts and their weights.
    choices: Vec<(usize, f32)>,
    /// For each choice.
    slot_of: Vec<usize>,
    /// For each slot.
    choice_of: Vec<usize>,
    /// For each expert.
    slots: Vec<Range<usize>>,
}

impl Lists {
    fn assign_slots(&mut self, experts: usize) {
        self.slots.clear();
        self.slots.resize(experts, 0..0);
        self.choices.iter().for_each(|&(expert, _)| self.slots[expert].end += 1);
        let mut next = 0;
        for slots in &mut self.slots {
            (*slots, next) = (next..next, next + slots.end);
        }
        self.slot_of.clear();
        self.choice_of.resize(self.choices.len(), 0);
        for (choice, &(expert, _)) in self.choices.iter().enumerate() {
            self.slot_of.push(self.slots[expert].end);
            self.choice_of[self.slots[expert].end] = choice;
            self.slots[expert].end += 1;
        }
    }
}

pub struct Mixture<'a> {
    pub runner: &'a Runner<'a>,
    pub experts: &'a Experts,
    pub buffers: &'a ExpertBuffers,
    pub rows: usize,
}

impl Mixture<'_> {
    pub fn run(&self, [input, scores, result]: [Value; 3], lists: &mut Lists, tasks: &mut Tasks) {
        let (runner, experts, chosen) = (self.runner, &self.experts.experts, self.experts.routing.chosen);
        self.route(scores, lists);
        let (lists, slots) = (&*lists, self.rows * chosen);
        let (width, inner_width) = (runner.width(input), runner.matrices[experts[0].gate.matrix.0].rows);
        let (inner, outer) = (runner.buffers[self.buffers.inner], runner.buffers[self.buffers.outer]);
        let expert_at = |slot: usize| lists.choices[lists.choice_of[slot]].0;
        let row_at = |slot: usize| lists.choice_of[slot] / chosen;
        let adapt = |slot: usize, matrix: usize, input: &[f32], product: &mut [f32]| {
            runner.adapt_row((result, 3 * expert_at(slot) + matrix), row_at(slot), input, product);
        };
        let batches = || {
            let of_expert = |(index, slots): (usize, &Range<usize>)| {
                Batching::of(slots.clone()).all().map(move |batch| (index, batch))
            };
            lists.slots.iter().enumerate().flat_map(of_expert).map(|(index, batch)| (&experts[index], batch))
        };
        // `gate` and `up` share an operand unless their types differ.
        let up_side = |gate: &Projection, up: &Projection| {
            let weight_type =
                |projection: &Projection| runner.program.matrices[projection.matrix.0].weight_type();
            usize::from(weight_type(gate) != weight_type(up))
        };

        runner.for_each_row(slots, |slot| {
            let (expert, own) = (&experts[expert_at(slot)], &lists.slots[expert_at(slot)]);
            let input = runner.input(input, row_at(slot));
            self.prepare(&expert.gate, 0, own, slot, input);
            if up_side(&expert.gate, &expert.up) == 1 {
                self.prepare(&expert.up, 1, own, slot, input);
            }
        });
        tasks.clear();
        for (expert, batch) in batches() {
            let stride = 2 * inner_width;
            let results = |first: usize| inner.part(batch.start * stride + first..batch.end * stride);
            tasks.add(runner, &expert.gate, self.batch(0, &batch), results(0), stride);
            let operand = self.batch(up_side(&expert.gate, &expert.up), &batch);
            tasks.add(runner, &expert.up, operand, results(inner_width), stride);
        }
        tasks.run(runner);

        runner.for_each_row(slots, |slot| {
            // SAFETY: the products have ended, and this slot is this item's.
            let (gate, up) = unsafe { inner.row(slot, 2 * inner_width).get_mut() }.split_at_mut(inner_width);
            if runner.is_adapted {
                adapt(slot, 0, runner.input(input, row_at(slot)), gate);
                adapt(slot, 1, runner.input(input, row_at(slot)), up);
            }
            with_scratch([inner_width], |[gated]| {
                with_simd!(runner.isa, |simd| kernels::activate(
                    simd,
                    self.experts.activation,
                    gate,
                    Some(up),
                    gated
                ));
                self.prepare(&experts[expert_at(slot)].down, 0, &lists.slots[expert_at(slot)], slot, gated);
                if runner.is_adapted {
                    // The adapters of `down` will read it from there.
                    gate.copy_from_slice(gated);
                }
            });
        });
        tasks.clear();
        for (expert, batch) in batches() {
            let results = outer.part(batch.start * width..batch.end * width);
            tasks.add(runner, &expert.down, self.batch(0, &batch), results, width);
        }
        tasks.run(runner);
        runner.for_each_row(if runner.is_adapted { slots } else { 0 }, |slot| {
            // SAFETY: the products have ended, and this slot is this item's.
            let (gated, product) = unsafe {
                (inner.at(2 * slot * inner_width, inner_width).get(), outer.row(slot, width).get_mut())
            };
            adapt(slot, 2, gated, product);
        });

        runner.for_each_row(self.rows, |row| {
            // SAFETY: this row is this item's.
            let result = unsafe { runner.row(result, row).get_mut() };
            result.fill(0.0);
            for choice in row * chosen..(row + 1) * chosen {
                // SAFETY: the products have ended.
                let (terms, weight) =
                    (unsafe { outer.row(lists.slot_of[choice], width).get() }, lists.choices[choice].1);
                result.iter_mut().zip(terms).for_each(|(total, term)| *total += weight * term);
            }
        });
    }

    fn route(&self, scores: Value, lists: &mut Lists) {
        thread_local!(static MERITS: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });
        let routing = &self.experts.routing;
        lists.choices.resize(self.rows * routing.chosen, (0, 0.0));
        let choices = View::of(&mut lists.choices);
        self.runner.for_each_row(self.rows, |row| {
            // SAFETY: this row is this item's.
            let choices = unsafe { choices.row(row, routing.chosen).get_mut() };
            MERITS.with_borrow_mut(|merits| routing.choose(self.runner.input(scores, row), merits, choices));
        });
        lists.assign_slots(self.experts.experts.len());
    }

    /// A batch of the first or the second of the two operands.
    fn batch(&self, side: usize, slots: &Range<usize>) -> Batch {
        let (words, all) = (self.buffers.operand_words, self.rows * self.experts.routing.chosen);
        let operands = self.runner.buffers[self.buffers.operands].cast();
        Batch {
            words: operands.at((side * all + slots.start) * words, slots.len() * words),
            rows: slots.len(),
        }
    }

    fn prepare(&self, projection: &Projection, side: usize, own: &Range<usize>, slot: usize, input: &[f32]) {
        let (layout, batch) =
            (self.runner.matrices[projection.matrix.0].layout, Batching::of(own.clone()).holding(slot));
        // SAFETY: this slot is this item's.
        unsafe {
            layout.prepare(
                self.runner.isa,
                input,
                Columns { first: 0, of: input.len() },
                self.batch(side, &batch),
                slot - batch.start,
            )
        };
    }
}
