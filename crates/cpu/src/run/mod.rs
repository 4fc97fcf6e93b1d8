//! Runs the stages of one step.
//!
//! All of a step's buffers are views of one arena. What makes that safe: the plan never gives a
//! result the buffer of a value that is still needed, the items of a stage write disjoint parts of
//! their results, and a stage starts only when the one before it has ended.

mod adapters;
mod experts;
pub mod kernels;
mod products;
mod recurrent;
mod rows;

use chaski_program::{Op, Pass, Program, Step, Value};

pub use self::products::Batching;

use crate::attention::{self, Attend};
use crate::blocks::Blocks;
use crate::matrix::Matrix;
use crate::memory::View;
use crate::schedule::{Schedule, Stage, Work};
use crate::{Isa, Pool};

pub struct Runner<'a> {
    pub isa: Isa,
    pub pool: &'a Pool,
    pub program: &'a Program,
    pub matrices: &'a [Matrix],
    pub pass: &'a Pass,
    pub schedule: &'a Schedule,
    pub step: &'a Step<'a>,
    pub is_adapted: bool,
    pub blocks: &'a Blocks,
    /// One for each of the schedule's.
    pub buffers: &'a [View<f32>],
}

/// Lists that are kept from step to step, so that a step allocates nothing.
#[derive(Default)]
pub struct Lists {
    adapters: adapters::Lists,
    attention: attention::Lists,
    tasks: products::Tasks,
    experts: experts::Lists,
}

impl Runner<'_> {
    /// # Safety
    /// The buffers and the blocks are this runner's alone, and the stages before this one have run.
    pub unsafe fn run(&self, stage: &Stage, lists: &mut Lists) {
        let rows = self.step.count(stage.rows);
        if rows == 0 {
            return;
        }
        let result = Value(stage.nodes.start);
        match (&stage.work, &self.pass.nodes[result.0].op) {
            (Work::Rows(work), _) => self.run_rows(work, rows),
            (Work::Products(products), _) => {
                self.run_products(products, rows, &mut lists.tasks);
                if self.is_adapted {
                    self.adapt_products(products, rows, &mut lists.adapters);
                }
            }
            (Work::Experts(buffers), Op::Experts { input, scores, experts }) => {
                let mixture = experts::Mixture { runner: self, experts, buffers, rows };
                mixture.run([*input, *scores, result], &mut lists.experts, &mut lists.tasks);
            }
            (_, Op::Convolve { input, convolution }) => self.convolve(*input, convolution, result),
            (_, Op::DeltaRule(rule)) => self.delta_rule(rule, result),
            (_, Op::Attention { query, slot, attention }) => {
                let layer = self.program.cache.layer(*slot);
                let op = Attend {
                    step: self.step,
                    rows: stage.rows,
                    attention,
                    layer,
                    layout: &self.blocks.layouts[slot.group].layers[slot.layer],
                    group: slot.group,
                    pages: &self.blocks.pages[slot.group],
                    sharing: self.width(*query) / layer.key_width / layer.heads,
                    // SAFETY: an earlier stage completed the queries.
                    queries: unsafe { self.buffer(*query).get() },
                    results: self.buffer(result),
                };
                // SAFETY: the caller's promise.
                unsafe { op.run(self.isa, self.pool, &mut lists.attention) };
            }
            (_, op) => unreachable!("{} has no stage of its own", op.kind()),
        }
    }

    #[inline(always)]
    pub fn buffer(&self, value: Value) -> View<f32> {
        self.buffers[self.schedule.plan.buffer_of(value)]
    }

    #[inline(always)]
    fn width(&self, value: Value) -> usize {
        self.pass.shape(value).width
    }

    #[inline(always)]
    fn row(&self, value: Value, row: usize) -> View<f32> {
        self.buffer(value).row(row, self.width(value))
    }

    /// A row of an op's input.
    #[inline(always)]
    fn input(&self, value: Value, row: usize) -> &[f32] {
        // SAFETY: the plan keeps an input unwritten until its last reader has run.
        unsafe { self.row(value, row).get() }
    }
}
