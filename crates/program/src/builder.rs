//! Writing a program.

use std::ops::Range;

use chaski_formats::Tensor;

use crate::check::result_shape;
use crate::{
    Activation, CacheLayout, KvGroup, KvLayer, KvSlot, MatrixId, Node, Op, Origin, Part, Pass, Program,
    Retention, Role, Rope, RopeId, Rows, Shape, Value,
};

/// Why a program is not well formed: usually, weights that do not fit their model's settings.
#[derive(Debug, thiserror::Error)]
#[error("{node}: {cause}")]
pub struct BuildError {
    /// The name of the first node at fault.
    pub node: String,
    /// What does not fit.
    pub cause: String,
}

/// Collects ops and checks their shapes, so that back ends need not.
///
/// The first fault is kept for [`Self::finish`], which lets model code read as plain formulas.
pub struct Builder {
    program: Program,
    nodes: Vec<Node>,
    scope: String,
    fault: Option<BuildError>,
}

impl Default for Builder {
    fn default() -> Self {
        let program = Program {
            matrices: vec![],
            origins: vec![],
            ropes: vec![],
            cache: CacheLayout::default(),
            passes: vec![],
        };
        Self { program, nodes: vec![], scope: String::new(), fault: None }
    }
}

impl Builder {
    /// Sets what the names of later nodes start with, such as `blk.3.`.
    pub fn set_scope(&mut self, scope: impl Into<String>) {
        self.scope = scope.into();
    }

    /// Adds a matrix. Tied weights use one id twice.
    pub fn matrix(&mut self, tensor: Tensor) -> MatrixId {
        self.program.matrices.push(tensor);
        self.program.origins.push(Vec::new());
        MatrixId(self.program.matrices.len() - 1)
    }

    /// Records where a matrix comes from.
    pub fn set_origins(&mut self, matrix: MatrixId, origins: Vec<Origin>) {
        self.program.origins[matrix.0] = origins;
    }

    /// Adds a rotary embedding, unless an equal one is there.
    pub fn rope(&mut self, rope: Rope) -> RopeId {
        let ropes = &mut self.program.ropes;
        RopeId(ropes.iter().position(|known| *known == rope).unwrap_or_else(|| {
            ropes.push(rope);
            ropes.len() - 1
        }))
    }

    /// Makes room in the cache for a layer. Layers that never outlive a step can share one slot.
    pub fn kv_slot(&mut self, retention: Retention, layer: KvLayer) -> KvSlot {
        let groups = &mut self.program.cache.groups;
        let group = groups.iter().position(|group| group.retention == retention).unwrap_or_else(|| {
            groups.push(KvGroup { retention, layers: vec![] });
            groups.len() - 1
        });
        groups[group].layers.push(layer);
        KvSlot { group, layer: groups[group].layers.len() - 1 }
    }

    /// Makes room for `len` numbers in a sequence's recurrent state.
    pub fn state(&mut self, len: usize) -> Range<usize> {
        let start = self.program.cache.state_len;
        self.program.cache.state_len = start.saturating_add(len);
        start..self.program.cache.state_len
    }

    /// The shape of a value of the pass being written.
    pub fn shape(&self, value: Value) -> Shape {
        self.nodes[value.0].shape
    }

    /// Appends an op, named after its kind.
    pub fn push(&mut self, op: Op) -> Value {
        self.push_named(op.kind(), op)
    }

    /// Appends an op under a name of its own.
    pub fn push_named(&mut self, name: &str, op: Op) -> Value {
        let name = format!("{}{name}", self.scope);
        let shape = result_shape(&op, &self.nodes, &self.program).unwrap_or_else(|cause| {
            self.fail(&name, cause);
            Shape { rows: Rows::Tokens, width: 1 }
        });
        self.nodes.push(Node { name, op, shape });
        Value(self.nodes.len() - 1)
    }

    /// Gives a value of the pass being written another name.
    pub fn rename(&mut self, value: Value, name: &str) {
        self.nodes[value.0].name = format!("{}{name}", self.scope);
    }

    /// `left + right`.
    pub fn add(&mut self, left: Value, right: Value) -> Value {
        self.push(Op::Add { left, right })
    }

    /// `input * factor`.
    pub fn scale(&mut self, input: Value, factor: f32) -> Value {
        if factor == 1.0 { input } else { self.push(Op::Scale { input, factors: [factor].into() }) }
    }

    /// `function(input)`.
    pub fn activate(&mut self, function: Activation, input: Value) -> Value {
        self.push(Op::Activate { input, function, gated: None })
    }

    /// `function(input) * gated`.
    pub fn gate(&mut self, function: Activation, input: Value, gated: Value) -> Value {
        self.push(Op::Activate { input, function, gated: Some(gated) })
    }

    /// Some columns of `value`.
    pub fn columns(&mut self, value: Value, columns: Range<usize>) -> Value {
        self.push(Op::Join { parts: vec![Part { value, columns }], groups: 1 })
    }

    /// Only these rows of `input`, which may have no others already.
    pub fn select(&mut self, input: Value, rows: Rows) -> Value {
        if self.shape(input).rows == rows { input } else { self.push(Op::Select { input, rows }) }
    }

    /// Closes the pass. Its values mean nothing in the next one.
    pub fn end_pass(&mut self, role: Role, causal: bool, hidden: Value, logits: Option<Value>) {
        let logit_rows = logits.map_or(Rows::Logits, |logits| self.shape(logits).rows);
        if (self.shape(hidden).rows, logit_rows) != (Rows::Outputs, Rows::Logits) {
            self.fail("result", "its rows were not selected".into());
        }
        let nodes = std::mem::take(&mut self.nodes);
        self.program.passes.push(Pass { role, causal, nodes, hidden, logits, exports: Vec::new() });
    }

    /// The program, or its first fault.
    pub fn finish(mut self) -> Result<Program, BuildError> {
        if self.program.pass(Role::Main).is_none() {
            self.fail("program", "it has no main pass".into());
        }
        self.fault.map_or(Ok(self.program), Err)
    }

    fn fail(&mut self, node: &str, cause: String) {
        self.fault.get_or_insert(BuildError { node: node.to_owned(), cause });
    }
}
