//! The one place that knows which back end runs a model.

use std::sync::Arc;

use chaski_program::{Backend, BlockId, BlockKind, KvType, Program, Reference};

use crate::cache::{Full, Store};
use crate::{Model, Result};

/// Threads that contexts can share.
#[derive(Clone, Debug)]
pub struct ThreadPool(usize);

impl ThreadPool {
    /// A pool of this many threads.
    pub fn new(threads: usize) -> Self {
        Self(threads)
    }

    /// How many it has.
    pub fn threads(&self) -> usize {
        self.0
    }
}

pub(crate) struct Footprint {
    pub weights: usize,
    program: Program,
}

impl Footprint {
    pub fn of(program: &Program, _kv: KvType) -> Self {
        let weights = program.matrices.iter().map(|matrix| 4 * matrix.rows() * matrix.columns()).sum();
        Self { weights, program: program.clone() }
    }

    pub fn cell_bytes(&self, kind: BlockKind) -> usize {
        let cache = &self.program.cache;
        let BlockKind::Page(group) = kind else { return 4 * cache.state_len };
        cache.groups[group]
            .layers
            .iter()
            .map(|layer| 4 * layer.heads * (layer.key_width + layer.value_width))
            .sum()
    }

    pub fn compute(&self, tokens: usize, _outputs: usize, _logits: usize) -> usize {
        self.program.main().nodes.iter().map(|node| 4 * tokens * node.shape.width).sum()
    }
}

/// A model's weights, in the form that its back end wants.
pub(crate) struct Weights(Arc<Program>);

impl Weights {
    pub fn load(program: &Arc<Program>, _lock: bool, _fits: bool, _pool: &ThreadPool) -> Result<Self> {
        Ok(Self(Arc::clone(program)))
    }
}

/// The back end of one context or worker.
pub(crate) struct Device {
    backend: Reference,
    /// Carries cells from block to block.
    transit: Vec<u8>,
}

impl Device {
    pub fn new(model: &Model, _kv: KvType, _pool: ThreadPool) -> Self {
        Self { backend: Reference::new(Arc::clone(&model.weights().0)), transit: Vec::new() }
    }

    pub fn name(&self) -> String {
        "CPU".into()
    }

    /// Sets aside the buffers for a step of `tokens` rows, `outputs` of which want logits.
    pub fn reserve(&mut self, _tokens: usize, _outputs: usize) -> Result<()> {
        Ok(())
    }

    pub fn set_pool(&mut self, _pool: &ThreadPool) {}

    pub fn backend(&self) -> &dyn Backend {
        &self.backend
    }

    pub fn backend_mut(&mut self) -> &mut dyn Backend {
        &mut self.backend
    }
}

impl Store for Device {
    fn allocate(&mut self, kind: BlockKind, id: BlockId) -> Result<(), Full> {
        self.backend.allocate(kind, id).map_err(|_| Full)
    }

    fn free(&mut self, kind: BlockKind, id: BlockId) {
        self.backend.free(kind, id);
    }

    fn cell_bytes(&self, kind: BlockKind) -> usize {
        self.backend.cell_bytes(kind)
    }

    fn copy(&mut self, kind: BlockKind, from: (BlockId, usize), to: (BlockId, usize), count: usize) {
        // A few cells at a time stay in the processor's cache, and add nothing to the peak.
        const CELLS: usize = 4;
        for done in (0..count).step_by(CELLS) {
            let cells = |first: usize| first + done..first + count.min(done + CELLS);
            self.transit.resize(cells(0).len() * self.backend.cell_bytes(kind), 0);
            self.backend.read(kind, from.0, cells(from.1), &mut self.transit);
            self.backend.write(kind, to.0, cells(to.1), &self.transit);
        }
    }
}
