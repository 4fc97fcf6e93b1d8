//! The gated delta rule. The way back needs each token's state, so it replays a stretch at a time.

use chaski_cpu::toolkit::Grid;
use chaski_program::{DeltaRule, Rows};

use super::{Ops, part};
use crate::sheet::{Machine, Sheet};
use crate::vector::{add_scaled, dot};

/// Tokens whose states exist together.
const STRETCH: usize = 16;

/// One delta rule over a batch.
pub(super) struct Recurrence<'a> {
    ops: &'a Ops<'a>,
    rule: &'a DeltaRule,
    inputs: &'a [&'a Sheet],
}

/// One value head over one sequence. A state has a row for each key column.
struct Head<'a> {
    machine: &'a Machine,
    queries: Grid<'a>,
    keys: Grid<'a>,
    values: Grid<'a>,
    log_decays: Grid<'a>,
    strengths: Grid<'a>,
}

impl<'a> Recurrence<'a> {
    pub fn new(ops: &'a Ops, rule: &'a DeltaRule, inputs: &'a [&Sheet]) -> Self {
        Self { ops, rule, inputs }
    }

    /// Runs `job` on each head of each sequence, with its part of a sheet like the values.
    fn map<T: Send>(&self, like_values: &Sheet, job: impl Fn(&Head, Grid) -> T + Sync) -> Vec<T> {
        let (sequences, heads) = (&self.ops.batch.sequences, self.rule.key_heads.len());
        self.ops.machine.map(sequences.len() * heads, |machine, item| {
            let (rows, head) = (&sequences[item / heads], item % heads);
            let keys = part(self.rule.key_heads[head], self.rule.key_width);
            let values = part(head, like_values.width / heads);
            let read = |input: usize, columns| self.inputs[input].grid().down(rows.clone()).across(columns);
            let head = Head {
                machine,
                queries: read(0, keys.clone()),
                keys: read(1, keys),
                values: read(2, values.clone()),
                log_decays: read(3, part(head, 1)),
                strengths: read(4, part(head, 1)),
            };
            job(&head, like_values.grid().down(rows.clone()).across(values))
        })
    }

    pub fn forward(&self) -> Sheet {
        let results = self.map(self.inputs[2], |head, _| head.forward());
        self.ops.merge_heads(
            &results.iter().collect::<Vec<_>>(),
            Rows::Tokens,
            self.rule.key_heads.len(),
            |head| head,
        )
    }

    pub fn backward(&self, slope: &Sheet) -> Vec<Sheet> {
        let backs = self.map(slope, |head, slope| head.backward(slope));
        let merged = |input: usize| {
            let pieces: Vec<_> = backs.iter().map(|backs| &backs[input]).collect();
            let target = |head| if input < 2 { self.rule.key_heads[head] } else { head };
            self.ops.merge_heads(&pieces, Rows::Tokens, self.inputs[input].width / pieces[0].width, target)
        };
        (0..self.inputs.len()).map(merged).collect()
    }
}

/// Writes `weightsᵀ × state`.
#[inline(always)]
fn recall(state: &[f32], weights: &[f32], result: &mut [f32]) {
    result.fill(0.0);
    for (line, &weight) in state.chunks_exact(result.len()).zip(weights) {
        add_scaled(result, weight, line);
    }
}

impl Head<'_> {
    fn state_len(&self) -> usize {
        self.keys.columns() * self.values.columns()
    }

    /// Moves the state past a token, and writes how far its value was from what the state recalled.
    fn advance(&self, row: usize, state: &mut [f32], miss: &mut [f32]) {
        let (key, decay, strength) =
            (self.keys.row(row), self.log_decays.row(row)[0].exp(), self.strengths.row(row)[0]);
        self.machine.kit.vectorised(
            #[inline(always)]
            || {
                recall(state, key, miss);
                miss.iter_mut()
                    .zip(self.values.row(row))
                    .for_each(|(miss, value)| *miss = value - decay * *miss);
                for (line, key) in state.chunks_exact_mut(miss.len()).zip(key) {
                    line.iter_mut()
                        .zip(&*miss)
                        .for_each(|(entry, miss)| *entry = decay * *entry + key * strength * miss);
                }
            },
        );
    }

    fn forward(&self) -> Sheet {
        let mut state = self.machine.zeros(1, self.state_len());
        let mut results = self.machine.stale(self.values.rows(), self.values.columns());
        for row in 0..results.rows() {
            let result = results.row_mut(row);
            self.advance(row, &mut state, result);
            self.machine.kit.vectorised(
                #[inline(always)]
                || recall(&state, self.queries.row(row), result),
            );
        }
        results
    }

    /// The gradients of its five inputs.
    fn backward(&self, slope: Grid) -> [Sheet; 5] {
        let (machine, rows, len) = (self.machine, slope.rows(), self.state_len());
        let mut misses = machine.stale(rows, slope.columns());
        // Fills `states`, whose first row is the state before token `first`, `every` tokens apart.
        let replay = |states: &mut Sheet, misses: &mut Sheet, first: usize, every: usize| {
            for index in 1..states.rows() {
                states.copy_within(part(index - 1, len), index * len);
                for row in (first + (index - 1) * every..rows).take(every) {
                    self.advance(row, states.row_mut(index), misses.row_mut(row));
                }
            }
        };
        let mut starts = machine.zeros(rows.div_ceil(STRETCH), len);
        replay(&mut starts, &mut misses, 0, STRETCH);

        let inputs = [self.queries, self.keys, self.values, self.log_decays, self.strengths];
        let mut backs = inputs.map(|input| machine.stale(rows, input.columns()));
        let (mut states, mut carried) = (machine.stale(STRETCH + 1, len), machine.zeros(1, len));
        for row in (0..rows).rev() {
            if row + 1 == rows || (row + 1).is_multiple_of(STRETCH) {
                states.row_mut(0).copy_from_slice(starts.row(row / STRETCH));
                replay(&mut states, &mut misses, row - row % STRETCH, 1);
            }
            let around = [0, 1].map(|after| states.row(row % STRETCH + after));
            let backs = backs.each_mut().map(|back| back.row_mut(row));
            machine.kit.vectorised(
                #[inline(always)]
                || self.retreat(row, around, [slope.row(row), misses.row(row)], &mut carried, backs),
            );
        }
        backs
    }

    /// Moves `carried`, the gradient of the state after a token, to before it.
    #[inline(always)]
    fn retreat(
        &self,
        row: usize,
        [before, after]: [&[f32]; 2],
        [slope, miss]: [&[f32]; 2],
        carried: &mut [f32],
        [query_back, key_back, value_back, decay_back, strength_back]: [&mut [f32]; 5],
    ) {
        let (query, key, width) = (self.queries.row(row), self.keys.row(row), slope.len());
        let (decay, strength) = (self.log_decays.row(row)[0].exp(), self.strengths.row(row)[0]);
        for (index, line) in carried.chunks_exact_mut(width).enumerate() {
            add_scaled(line, query[index], slope);
            query_back[index] = dot(&after[part(index, width)], slope);
        }
        recall(carried, key, value_back);
        strength_back[0] = dot(value_back, miss);
        value_back.iter_mut().for_each(|back| *back *= strength);
        for (index, line) in carried.chunks_exact_mut(width).enumerate() {
            key_back[index] =
                strength * dot(line, miss) - decay * dot(&before[part(index, width)], value_back);
            line.iter_mut()
                .zip(&*value_back)
                .for_each(|(entry, back)| *entry = decay * (*entry - key[index] * back));
        }
        decay_back[0] = dot(carried, before);
    }
}
