//! One context's back end: its cache, its buffers and its threads.

use std::ops::Range;

use chaski_program::{Backend, BlockId, BlockKind, Hooks, KvType, MemoryUse, Outputs, RunError, Step, Value};

use crate::blocks::Blocks;
use crate::footprint::compute_bytes;
use crate::memory::{Region, View};
use crate::run::{Lists, Runner};
use crate::{CpuModel, Pool};

/// Raise this whenever any result's bits, or the form of a block, change.
const ARITHMETIC_VERSION: u32 = 1;

/// Runs a [`CpuModel`].
pub struct CpuBackend {
    model: CpuModel,
    kv: KvType,
    pool: Pool,
    blocks: Blocks,
    arena: Option<Region>,
    buffers: Vec<View<f32>>,
    lists: Lists,
    /// Carries cells from block to block.
    transit: Vec<u8>,
}

impl CpuBackend {
    /// A back end with an empty cache.
    pub fn new(model: CpuModel, kv: KvType, pool: Pool) -> Self {
        let blocks = Blocks::new(&model.program().cache, kv, model.isa());
        Self {
            model,
            kv,
            pool,
            blocks,
            arena: None,
            buffers: Vec::new(),
            lists: Lists::default(),
            transit: Vec::new(),
        }
    }

    /// Changes the threads that later steps use.
    pub fn set_pool(&mut self, pool: Pool) {
        self.pool = pool;
    }
}

fn grown(arena: &mut Option<Region>, bytes: usize) -> Result<&Region, RunError> {
    let kept = arena.take().filter(|arena| arena.len() >= bytes);
    Ok(arena.insert(kept.map_or_else(|| Region::new(bytes), Ok).map_err(|_| RunError::OutOfMemory(bytes))?))
}

impl Backend for CpuBackend {
    fn run(&mut self, step: &Step, hooks: &mut dyn Hooks) -> Result<Outputs<'_>, RunError> {
        let model = &*self.model.0;
        let (pass, watched) = (step.checked_pass(&model.program)?, hooks.observes());
        let (schedule, count) = (model.schedule(step.role, !watched), |rows| step.count(rows));
        let arena = grown(&mut self.arena, schedule.arena_bytes(count))?.view();
        self.buffers.clear();
        self.buffers.extend(schedule.extents(count).map(|extent| arena.part(extent)));
        let runner = Runner {
            isa: model.isa,
            pool: &self.pool,
            program: &model.program,
            matrices: &model.matrices,
            pass,
            schedule,
            step,
            is_adapted: step.is_adapted(),
            blocks: &self.blocks,
            buffers: &self.buffers,
        };
        // SAFETY: it is called only between stages, and `self` stays borrowed by the outputs.
        let completed = |value: Value| unsafe { runner.buffer(value).get() };
        for stage in &schedule.stages {
            if hooks.abort() {
                return Err(RunError::Aborted);
            }
            // SAFETY: `self` is borrowed exclusively, and the stages run in order.
            unsafe { runner.run(stage, &mut self.lists) };
            if watched {
                stage
                    .nodes
                    .clone()
                    .for_each(|index| hooks.observe(&pass.nodes[index], completed(Value(index))));
            }
        }
        pass.exports.iter().enumerate().for_each(|(index, &value)| hooks.export(index, completed(value)));
        Ok(Outputs { hidden: completed(pass.hidden), logits: pass.logits.map_or(&[], completed), top: &[] })
    }

    /// The buffers cost memory only once used.
    fn reserve(&mut self, tokens: usize, outputs: usize, logits: usize) -> Result<(), RunError> {
        let schedules = self.model.program().passes.iter().map(|pass| self.model.0.schedule(pass.role, true));
        grown(&mut self.arena, compute_bytes(schedules, tokens, outputs, logits)).map(drop)
    }

    fn allocate(&mut self, kind: BlockKind, id: BlockId) -> Result<(), RunError> {
        self.blocks.shelf_mut(kind).allocate(id)
    }

    fn free(&mut self, kind: BlockKind, id: BlockId) {
        self.blocks.shelf_mut(kind).free(id);
    }

    fn cell_bytes(&self, kind: BlockKind) -> usize {
        self.blocks.cell_bytes(kind)
    }

    fn read(
        &self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        bytes: &mut [u8],
    ) -> Result<(), RunError> {
        self.blocks.read(kind, id, cells, bytes);
        Ok(())
    }

    fn write(
        &mut self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        bytes: &[u8],
    ) -> Result<(), RunError> {
        self.blocks.write(kind, id, cells, bytes);
        Ok(())
    }

    fn copy(&mut self, kind: BlockKind, from: (BlockId, usize), to: (BlockId, usize), count: usize) {
        // A few cells at a time stay in the processor's cache, and add nothing to the peak.
        const CELLS: usize = 4;
        for done in (0..count).step_by(CELLS) {
            let cells = |first: usize| first + done..first + count.min(done + CELLS);
            self.transit.resize(cells(0).len() * self.blocks.cell_bytes(kind), 0);
            self.blocks.read(kind, from.0, cells(from.1), &mut self.transit);
            self.blocks.write(kind, to.0, cells(to.1), &self.transit);
        }
    }

    fn shift_keys(&mut self, group: usize, page: BlockId, cells: Range<usize>, shift: i32) {
        self.blocks.shift_keys(self.model.program(), self.model.isa(), group, page, cells, shift);
    }

    fn arithmetic(&self) -> String {
        format!("cpu {ARITHMETIC_VERSION} {} {:?}", self.model.isa(), self.kv)
    }

    fn memory(&self) -> MemoryUse {
        let compute = self.arena.as_ref().map_or(0, Region::len);
        MemoryUse { model: self.model.0.weight_bytes(), cache: self.blocks.allocated_bytes(), compute }
    }
}
