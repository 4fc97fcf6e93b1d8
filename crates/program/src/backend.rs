//! What runs a program.

use std::ops::Range;

use crate::{BlockId, BlockKind, Node, Step};

/// Runs one program for one context, and holds that context's cache blocks.
///
/// On one machine, a row's results are the same bits whatever else is in the step and however
/// its sequence was cut into runs. Methods panic on a block that is not allocated.
///
/// Once its device is lost, every step, read and write fails with [`RunError::DeviceLost`]. The
/// other methods go on as if it were not, since nobody can see what they did.
pub trait Backend: Send {
    /// Runs a step. After an error, the cells and states that it was to write are undefined.
    fn run(&mut self, step: &Step, hooks: &mut dyn Hooks) -> Result<Outputs<'_>, RunError>;

    /// Sets aside the buffers for steps of up to this many rows of each kind.
    fn reserve(&mut self, _tokens: usize, _outputs: usize, _logits: usize) -> Result<(), RunError> {
        Ok(())
    }

    /// Gives a block memory, with undefined contents, if it has none.
    fn allocate(&mut self, kind: BlockKind, id: BlockId) -> Result<(), RunError>;

    /// Takes a block's memory back.
    fn free(&mut self, kind: BlockKind, id: BlockId);

    /// The bytes that each cell of a block takes, in memory and in [`Self::read`].
    fn cell_bytes(&self, kind: BlockKind) -> usize;

    /// Copies out some cells of a block, in a form that [`Self::write`] takes for as many cells.
    fn read(
        &self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        bytes: &mut [u8],
    ) -> Result<(), RunError>;

    /// Overwrites some cells of a block.
    fn write(
        &mut self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        bytes: &[u8],
    ) -> Result<(), RunError>;

    /// Copies `count` cells to another block, on the device. Each end is a block and its first cell.
    fn copy(&mut self, kind: BlockKind, from: (BlockId, usize), to: (BlockId, usize), count: usize);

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
    /// A row for each output that wanted logits, unless [`Self::top`] stands in for them.
    pub logits: &'a [f32],
    /// If the back end took up [`Step::top`], each of those rows' best logits, in any order.
    pub top: &'a [Ranked],
}

/// One of a row's best logits. Of equal ones the lower token is better, and NaN becomes infinity.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Ranked {
    /// Its column.
    pub token: u32,
    /// Its value.
    pub logit: f32,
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

impl MemoryUse {
    /// All of it.
    pub fn total(&self) -> usize {
        self.model.saturating_add(self.cache).saturating_add(self.compute)
    }
}

impl std::iter::Sum for MemoryUse {
    fn sum<I: Iterator<Item = Self>>(uses: I) -> Self {
        uses.fold(Self::default(), |sum, other| Self {
            model: sum.model.saturating_add(other.model),
            cache: sum.cache.saturating_add(other.cache),
            compute: sum.compute.saturating_add(other.compute),
        })
    }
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

    /// Receives the rows of each of [`Pass::exports`](crate::Pass::exports), when the pass has run.
    fn export(&mut self, _index: usize, _rows: &[f32]) {}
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
    /// The device stopped working, and what it held is gone.
    #[error("the device was lost: {0}")]
    DeviceLost(String),
    /// The step does not fit the program.
    #[error("{0}")]
    InvalidStep(String),
}
