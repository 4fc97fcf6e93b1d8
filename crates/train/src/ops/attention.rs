//! Causal attention. Weights exist for a few queries at a time, and are made again on the way back.

use std::ops::Range;

use chaski_cpu::toolkit::Grid;
use chaski_program::{Activation, Attention, KvLayer, KvSlot, Node, Rows};

use super::activation::derivatives;
use super::{Ops, part};
use crate::parameters::Gradients;
use crate::sheet::{Machine, Sheet};
use crate::vector::{dot, softmax};

/// Queries whose weights are made together.
const BLOCK: usize = 48;

/// One attention op over a batch.
pub(super) struct Heads<'a> {
    ops: &'a Ops<'a>,
    attention: &'a Attention,
    layer: &'a KvLayer,
    inputs: &'a [&'a Sheet],
    /// Which rows have queries.
    rows: Rows,
    heads: usize,
}

/// One query head over one sequence.
struct Head<'a> {
    machine: &'a Machine,
    attention: &'a Attention,
    index: usize,
    queries: Grid<'a>,
    keys: Grid<'a>,
    values: Grid<'a>,
    turned_keys: Sheet,
    /// Each query's cell.
    cells: Vec<usize>,
}

/// The weights that some queries give some cells.
struct Block {
    cells: Range<usize>,
    weights: Sheet,
    /// The soft cap's derivative at each score.
    capped: Option<Sheet>,
    /// The weight that each query gives the sink.
    sunk: Vec<f32>,
}

impl<'a> Heads<'a> {
    pub fn new(
        ops: &'a Ops,
        node: &Node,
        slot: KvSlot,
        attention: &'a Attention,
        inputs: &'a [&Sheet],
    ) -> Self {
        let layer = ops.program.cache.layer(slot);
        Self {
            ops,
            attention,
            layer,
            inputs,
            rows: node.shape.rows,
            heads: inputs[0].width / layer.key_width,
        }
    }

    fn key_head(&self, head: usize) -> usize {
        head / (self.heads / self.layer.heads)
    }

    /// Runs `job` on each head of each sequence, with its rows among the queries.
    fn map<T: Send>(&self, job: impl Fn(&Head, Range<usize>) -> T + Sync) -> Vec<T> {
        let (batch, &KvLayer { key_width, value_width, .. }) = (self.ops.batch, self.layer);
        self.ops.machine.map(batch.sequences.len() * self.heads, |machine, item| {
            let (sequence, index) = (item / self.heads, item % self.heads);
            let rows = batch.rows_of(self.rows, sequence);
            let stored = |input: usize, width| {
                let cells = self.inputs[input].grid().down(batch.sequences[sequence].clone());
                cells.across(part(self.key_head(index), width))
            };
            let head = Head {
                machine,
                attention: self.attention,
                index,
                queries: self.inputs[0].grid().down(rows.clone()).across(part(index, key_width)),
                keys: stored(1, key_width),
                values: stored(2, value_width),
                turned_keys: machine.transposed(stored(1, key_width)),
                cells: rows.clone().map(|row| batch.position(self.rows, row)).collect(),
            };
            job(&head, rows)
        })
    }

    pub fn forward(&self) -> Sheet {
        let results = self.map(|head, _| head.forward());
        self.ops.merge_heads(&results.iter().collect::<Vec<_>>(), self.rows, self.heads, |head| head)
    }

    /// The gradients of queries, keys and values.
    pub fn backward(&self, gradients: &mut Gradients, slope: &Sheet) -> Vec<Sheet> {
        let backs = self.map(|head, rows| {
            head.backward(slope.grid().down(rows).across(part(head.index, self.layer.value_width)))
        });
        self.ops.weights.learn(gradients, self.attention.sinks.as_ref(), |sums| {
            backs.iter().enumerate().for_each(|(item, (_, sink))| sums[item % self.heads] += sink);
        });
        let of = |input: usize| backs.iter().map(|(sheets, _)| &sheets[input]).collect::<Vec<_>>();
        let stored = |input| {
            self.ops.merge_heads(&of(input), Rows::Tokens, self.layer.heads, |head| self.key_head(head))
        };
        vec![self.ops.merge_heads(&of(0), self.rows, self.heads, |head| head), stored(1), stored(2)]
    }
}

impl Head<'_> {
    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.cells.len()).step_by(BLOCK).map(|first| first..self.cells.len().min(first + BLOCK))
    }

    fn visible(&self, query: usize) -> Range<usize> {
        let end = self.cells[query] + 1;
        end.saturating_sub(self.attention.window.unwrap_or(end))..end
    }

    fn weigh(&self, queries: Range<usize>) -> Block {
        let (kit, attention) = (&self.machine.kit, self.attention);
        let cells = self.visible(queries.start).start..self.visible(queries.end - 1).end;
        let keys = self.turned_keys.grid().across(cells.clone());
        let mut weights = self.machine.product(self.queries.down(queries.clone()), keys);
        for (row, query) in queries.clone().enumerate() {
            kit.scale(&[attention.scale_at(self.cells[query])], weights.row_mut(row));
        }
        let capped = attention.soft_cap.map(|cap| {
            let mut scores = self.machine.copy(weights.grid());
            let mut slopes = self.machine.stale(scores.rows(), scores.width);
            derivatives(kit, Activation::SoftCap(cap), &weights, &mut slopes);
            kit.activate(Activation::SoftCap(cap), &weights, None, &mut scores);
            weights = scores;
            slopes
        });
        let sink = attention.sinks.as_ref().map(|sinks| sinks[self.index]);
        let sunk = queries.enumerate().map(|(row, query)| {
            let visible = self.visible(query);
            let (before, rest) = weights.row_mut(row).split_at_mut(visible.start - cells.start);
            let (scores, after) = rest.split_at_mut(visible.len());
            before.fill(0.0);
            after.fill(0.0);
            if let Some(bias) = &attention.bias {
                for (score, cell) in scores.iter_mut().zip(visible) {
                    *score += bias.term(self.index, cell as isize - self.cells[query] as isize);
                }
            }
            let log_total = softmax(kit, scores, sink, 1.0).log_total;
            sink.map_or(0.0, |sink| (sink - log_total).exp())
        });
        Block { sunk: sunk.collect(), cells, weights, capped }
    }

    fn forward(&self) -> Sheet {
        let width = self.values.columns();
        let mut results = self.machine.zeros(self.cells.len(), width);
        for queries in self.blocks() {
            let Block { cells, weights, .. } = self.weigh(queries.clone());
            let results = &mut results[queries.start * width..];
            self.machine.kit.add_product(weights.grid(), self.values.down(cells), results, width);
        }
        results
    }

    /// The gradients of its queries, keys and values, and of its sink.
    fn backward(&self, slope: Grid) -> ([Sheet; 3], f32) {
        let (machine, kit, len) = (self.machine, &self.machine.kit, self.keys.rows());
        let [turned_queries, turned_values, turned_slope] =
            [self.queries, self.values, slope].map(|grid| machine.transposed(grid));
        let mut query_back = machine.zeros(self.cells.len(), self.keys.columns());
        // These two have a column for each cell, which spares transposing the weights.
        let [mut key_back, mut value_back] =
            [self.keys, self.values].map(|grid| machine.zeros(grid.columns(), len));
        let mut sink_back = 0.0;
        for queries in self.blocks() {
            let Block { cells, weights, capped, sunk } = self.weigh(queries.clone());
            let mut scores =
                machine.product(slope.down(queries.clone()), turned_values.grid().across(cells.clone()));
            for (row, query) in queries.clone().enumerate() {
                let (scores, scale) = (scores.row_mut(row), self.attention.scale_at(self.cells[query]));
                let mean = dot(scores, weights.row(row));
                for (score, weight) in scores.iter_mut().zip(weights.row(row)) {
                    *score = (*score - mean) * weight * scale;
                }
                sink_back -= sunk[row] * mean;
            }
            capped.iter().for_each(|slopes| kit.scale(slopes, &mut scores));
            let of_block = |turned| Sheet::grid(turned).across(queries.clone());
            kit.add_product(of_block(&turned_slope), weights.grid(), &mut value_back[cells.start..], len);
            kit.add_product(of_block(&turned_queries), scores.grid(), &mut key_back[cells.start..], len);
            let width = query_back.width;
            kit.add_product(
                scores.grid(),
                self.keys.down(cells),
                &mut query_back[queries.start * width..],
                width,
            );
        }
        ([query_back, machine.transposed(key_back.grid()), machine.transposed(value_back.grid())], sink_back)
    }
}
