//! What runs a program.

use std::ops::Range;

use crate::{BlockId, BlockKind, Node, Step};

/// Runs one program for one context, and holds that context's cache blocks.
///
/// On one machine, a row's results are the same bits whatever else is in the step and however
/// its sequence was cut into runs. Methods panic on a block that is not allocated.
pub trait Backend: Send {
    /// Runs a step. After an error, the cells and states that it was to write are undefined.
    fn run(&mut self, step: &Step, hooks: &mut dyn Hooks) -> Result<Outputs<'_>, RunError>;

    /// Gives a block memory, with undefined contents, if it has none.
    fn allocate(&mut self, kind: BlockKind, id: BlockId) -> Result<(), RunError>;

    /// Takes a block's memory back.
    fn free(&mut self, kind: BlockKind, id: BlockId);

    /// The bytes that each cell of a block takes, in memory and in [`Self::read`].
    fn cell_bytes(&self, kind: BlockKind) -> usize;

    /// Copies out some cells of a block, in a form that [`Self::write`] takes for as many cells.
    fn read(&self, kind: BlockKind, id: BlockId, cells: Range<usize>, bytes: &mut [u8]);

    /// Overwrites some cells of a block.
    fn write(&mut self, kind: BlockKind, id: BlockId, cells: Range<usize>, bytes: &[u8]);

    /// Turns the keys in some cells of a page as if their positions were `shift` higher.
    fn shift_keys(&mut self, group: usize, page: BlockId, cells: Range<usize>, shift: i32);

    /// Names all that decides this back end's bits and its blocks' form, for cache keys.
    fn arithmetic(&self) -> String;

    /// What it holds now.
    fn memory(&self) -> MemoryUse;
}

/// A step's results, valid until the next.
#[derive(Clone, Copy, Debug)]
pub struct Outputs<'a> {
    /// A row for each output.
    pub hidden: &'a [f32],
    /// A row for each output that wanted logits.
    pub logits: &'a [f32],
}

/// Bytes held, by purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    /// The weights, which contexts share.
    pub model: usize,
    /// The allocated blocks.
    pub cache: usize,
    /// Buffers for a step's values.
    pub compute: usize,
}

/// Lets a caller stop or watch a step.
pub trait Hooks {
    /// Asked between ops. `true` ends the step with [`RunError::Aborted`].
    fn abort(&mut self) -> bool {
        false
    }

    /// Whether to call [`Self::observe`]. That keeps ops from fusing, and changes no result.
    fn observes(&self) -> bool {
        false
    }

    /// Receives each node's rows.
    fn observe(&mut self, _node: &Node, _rows: &[f32]) {}
}

/// Hooks that do nothing.
pub struct NoHooks;

impl Hooks for NoHooks {}

/// Why a back end stopped.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The abort hook asked for it.
    #[error("the step was aborted")]
    Aborted,
    /// The system refused an allocation.
    #[error("out of memory: could not allocate {0} bytes")]
    OutOfMemory(usize),
    /// The step does not fit the program.
    #[error("{0}")]
    InvalidStep(String),
}
