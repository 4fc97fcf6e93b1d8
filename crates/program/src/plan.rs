//! Gives a pass's values buffers, reusing those whose readers have all run.

use crate::{Pass, Rows, Shape, Value};

/// Which buffer holds each value of a pass.
///
/// Values share a buffer only if they have one shape, so a back end may take each row through
/// several ops without waiting for the other rows. An op's result never shares with its inputs.
#[derive(Clone, Debug)]
pub struct Plan {
    buffer_of: Vec<usize>,
    buffers: Vec<Shape>,
}

impl Plan {
    /// Plans a pass.
    pub fn new(pass: &Pass) -> Self {
        let mut last_use: Vec<usize> = (0..pass.nodes.len()).collect();
        for (index, node) in pass.nodes.iter().enumerate() {
            for input in node.op.inputs() {
                last_use[input.0] = index;
            }
        }
        for result in pass.results() {
            last_use[result.0] = usize::MAX;
        }

        let mut plan = Self { buffer_of: Vec::new(), buffers: Vec::new() };
        let mut busy_until: Vec<usize> = Vec::new();
        for (index, node) in pass.nodes.iter().enumerate() {
            let fits = |&buffer: &usize| plan.buffers[buffer] == node.shape && busy_until[buffer] < index;
            let buffer = (0..plan.buffers.len()).find(fits).unwrap_or(plan.buffers.len());
            if buffer == plan.buffers.len() {
                plan.buffers.push(node.shape);
                busy_until.push(0);
            }
            busy_until[buffer] = last_use[index];
            plan.buffer_of.push(buffer);
        }
        plan
    }

    /// The index of the buffer that holds a value.
    pub fn buffer_of(&self, value: Value) -> usize {
        self.buffer_of[value.0]
    }

    /// The shape of each buffer.
    pub fn buffers(&self) -> &[Shape] {
        &self.buffers
    }

    /// The numbers in all buffers, given the count of each kind of row.
    pub fn numbers(&self, count: impl Fn(Rows) -> usize) -> usize {
        self.buffers.iter().map(|shape| count(shape.rows) * shape.width).sum()
    }
}
