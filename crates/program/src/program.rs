//! The program and the names of its parts.

use std::sync::Arc;

use chaski_formats::Tensor;

use crate::{CacheLayout, Op, Origin, Rope};

/// Small constants, such as a norm's weights or a bias.
pub type Vector = Arc<[f32]>;

/// The result of one node of a pass: its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub usize);

/// An index into [`Program::matrices`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixId(pub usize);

/// An index into [`Program::ropes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RopeId(pub usize);

/// The row counts that a step is free to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    /// One for each token of the step.
    Tokens,
    /// One for each token whose result is wanted.
    Outputs,
    /// One for each output that also wants logits.
    Logits,
}

/// The shape of a value: rows of f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Which count of rows.
    pub rows: Rows,
    /// Numbers in a row.
    pub width: usize,
}

/// One op and its result.
#[derive(Clone, Debug)]
pub struct Node {
    /// What hooks and adapters know it by, such as `blk.3.attn_q`.
    pub name: String,
    /// What it computes.
    pub op: Op,
    /// The shape of its result.
    pub shape: Shape,
}

/// What a pass is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The pass that gives the model's results. Every model has one.
    Main,
    /// An encoder-decoder's first half, which fills the cache's encoder pages.
    Encoder,
    /// A prediction head, which guesses the token after next. Each row is [`Input::Paired`](crate::Input::Paired):
    /// a token, and the hidden state before it, which is the main pass's or else its own last one.
    Head,
    /// A stretch of one of those passes, in the program that a [`Cut`](crate::Cut) gives a device.
    /// Its `hidden` has no columns.
    Piece(usize),
}

impl Role {
    /// A small number of its own.
    #[inline]
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Main => 0,
            Self::Encoder => 1,
            Self::Head => 2,
            Self::Piece(piece) => 3 + piece,
        }
    }
}

/// A list of ops that runs from first to last.
#[derive(Clone, Debug)]
pub struct Pass {
    /// What it is for.
    pub role: Role,
    /// Whether a token sees only those before it, unless a step says otherwise.
    pub causal: bool,
    /// Each reads only the results of earlier ones.
    pub nodes: Vec<Node>,
    /// The final hidden state, over [`Rows::Outputs`].
    pub hidden: Value,
    /// Scores of the next token or of a classifier's labels, over [`Rows::Logits`].
    pub logits: Option<Value>,
    /// What later pieces need of a [`Role::Piece`]; see [`Hooks::export`](crate::Hooks::export).
    pub exports: Vec<Value>,
}

impl Pass {
    /// The shape of a value.
    pub fn shape(&self, value: Value) -> Shape {
        self.nodes[value.0].shape
    }

    /// The values that outlive it.
    pub fn results(&self) -> impl Iterator<Item = Value> {
        self.exports.iter().copied().chain(self.logits).chain([self.hidden])
    }
}

/// A model, ready for any back end. It refers to its weights without having read them.
#[derive(Clone)]
pub struct Program {
    /// The large weights, each with a row for each output.
    pub matrices: Vec<Tensor>,
    /// For each matrix, the stored tensor that it was cut from, and then the parts of that which
    /// other files store apart. An embedding table has none: it is named after its node.
    pub origins: Vec<Vec<Origin>>,
    /// The rotary embeddings that its layers share.
    pub ropes: Vec<Rope>,
    /// What it remembers of a sequence between steps.
    pub cache: CacheLayout,
    /// At most one for each role.
    pub passes: Vec<Pass>,
}

impl Program {
    /// The pass with this role, if the model has one.
    pub fn pass(&self, role: Role) -> Option<&Pass> {
        self.passes.iter().find(|pass| pass.role == role)
    }

    /// The pass that gives the model's results.
    pub fn main(&self) -> &Pass {
        self.pass(Role::Main).expect("the builder requires a main pass")
    }
}
