//! The ops that read or write what a sequence remembers.

use std::ops::Range;

use super::Reference;
use super::rows::{activate, dot};
use crate::{Activation, Attention, BlockKind, Convolution, DeltaRule, KvSlot, PAGE_CELLS, Run, Step, Value};

impl Reference {
    pub(super) fn store(&mut self, step: &Step, run: &Run, key: Value, value: Value, slot: KvSlot) {
        for row in run.rows.clone() {
            let numbers = [self.row(step, key, row), self.row(step, value, row)].concat();
            let (cell, kind) = (run.cell(row), BlockKind::Page(slot.group));
            let place = self.place(slot, cell);
            self.block_mut(kind, run.pages[slot.group][cell / PAGE_CELLS])[place].copy_from_slice(&numbers);
        }
    }

    pub(super) fn attend(
        &self,
        step: &Step,
        row: usize,
        queries: &[f32],
        slot: KvSlot,
        attention: &Attention,
    ) -> Vec<f32> {
        let (run, layer) = (step.run_of(row), self.program.cache.layer(slot));
        let cells = run.visible(row, attention, step.causal);
        let stored = |cell: usize| {
            let page = (BlockKind::Page(slot.group), run.pages[slot.group][cell / PAGE_CELLS]);
            self.blocks[&page][self.place(slot, cell)].split_at(layer.heads * layer.key_width)
        };
        let stored: Vec<_> = cells.clone().map(stored).collect();
        let heads_per_key = queries.len() / layer.key_width / layer.heads;

        let mut result = Vec::new();
        for (head, query) in queries.chunks(layer.key_width).enumerate() {
            let key_head = head / heads_per_key;
            let score = |(cell, (keys, _)): (usize, &(&[f32], &[f32]))| {
                let score =
                    dot(query, &keys[key_head * layer.key_width..]) * attention.scale_at(run.cell(row));
                let score = attention.soft_cap.map_or(score, |cap| activate(Activation::SoftCap(cap), score));
                let offset = cell as isize - run.cell(row) as isize;
                score + attention.bias.as_ref().map_or(0.0, |bias| bias.term(head, offset))
            };
            let sink = attention.sinks.as_ref().map(|sinks| sinks[head]);
            let scores: Vec<f32> = cells.clone().zip(&stored).map(score).chain(sink).collect();
            let peak = scores.iter().copied().fold(f32::MIN, f32::max);
            let weights: Vec<f32> = scores.iter().map(|score| (score - peak).exp()).collect();
            let total: f32 = weights.iter().sum();
            for column in key_head * layer.value_width..(key_head + 1) * layer.value_width {
                let terms = weights.iter().zip(&stored).map(|(weight, (_, values))| weight * values[column]);
                result.push(terms.sum::<f32>() / total);
            }
        }
        result
    }

    pub(super) fn convolve(&mut self, step: &Step, run: &Run, input: Value, op: &Convolution) -> Vec<f32> {
        let mut recent = self.state_before(run, &op.state);
        let mut result = Vec::new();
        for row in run.rows.clone() {
            let newest = self.row(step, input, row);
            let width = newest.len();
            recent.extend(newest);
            let column = |column| {
                (column..recent.len()).step_by(width).map(|at| recent[at] * op.taps[at]).sum::<f32>()
            };
            result.extend((0..width).map(column));
            recent.drain(..width);
            self.keep_state(run, row, &op.state, &recent);
        }
        result
    }

    pub(super) fn delta_rule(&mut self, step: &Step, run: &Run, rule: &DeltaRule) -> Vec<f32> {
        let mut state = self.state_before(run, &rule.state);
        let matrix_len = state.len() / rule.key_heads.len();
        let value_width = matrix_len / rule.key_width;
        let mut result = Vec::new();
        for row in run.rows.clone() {
            let read = |value| self.row(step, value, row);
            for (head, matrix) in state.chunks_mut(matrix_len).enumerate() {
                let key_head =
                    |value| &read(value)[rule.key_heads[head] * rule.key_width..][..rule.key_width];
                let (query, key) = (key_head(rule.query), key_head(rule.key));
                let decay = read(rule.log_decay)[head].exp();
                for (index, value) in read(rule.value)[head * value_width..][..value_width].iter().enumerate()
                {
                    let mut column: Vec<f32> =
                        matrix[index..].iter().step_by(value_width).map(|s| s * decay).collect();
                    let change = read(rule.strength)[head] * (value - dot(key, &column));
                    for (at, entry) in column.iter_mut().enumerate() {
                        *entry += key[at] * change;
                        matrix[at * value_width + index] = *entry;
                    }
                    result.push(dot(query, &column));
                }
            }
            self.keep_state(run, row, &rule.state, &state);
        }
        result
    }

    fn state_before(&self, run: &Run, part: &Range<usize>) -> Vec<f32> {
        match run.state.expect("a checked step").from {
            Some(block) => self.blocks[&(BlockKind::State, block)][part.clone()].to_vec(),
            None => vec![0.0; part.len()],
        }
    }

    fn keep_state(&mut self, run: &Run, row: usize, part: &Range<usize>, state: &[f32]) {
        if let Some((block, _)) = run.states().find(|&(_, rows)| run.rows.start + rows == row + 1) {
            self.block_mut(BlockKind::State, block)[part.clone()].copy_from_slice(state);
        }
    }
}
