//! The one place that knows which back end runs a model.

use std::sync::Arc;

pub(crate) use chaski_cpu::Footprint;
pub use chaski_cpu::Pool as ThreadPool;
use chaski_cpu::{CpuBackend, CpuModel, Isa, LoadOptions, Packing};
use chaski_program::{Backend, BlockId, BlockKind, KvType, Program};

use crate::cache::{Full, Store};
use crate::{Error, Model, Result};

/// A model's weights, in the form that its back end wants.
pub(crate) struct Weights(CpuModel);

fn refused(error: impl ToString) -> Error {
    Error::Device(error.to_string())
}

impl Weights {
    /// Weights that do not fit in memory stay in their file.
    pub fn load(program: &Arc<Program>, lock: bool, fits: bool, pool: &ThreadPool) -> Result<Self> {
        let packing = if fits { Packing::AtLoad } else { Packing::OnUse };
        let options = LoadOptions { isa: Isa::detect().map_err(refused)?, lock, packing };
        CpuModel::load(Arc::clone(program), options, pool).map(Self).map_err(refused)
    }

    pub fn device_name(&self) -> String {
        format!("CPU ({})", self.0.isa())
    }
}

/// The back end of one context or worker.
pub(crate) struct Device {
    backend: CpuBackend,
    /// Carries cells from block to block.
    transit: Vec<u8>,
}

impl Device {
    pub fn new(model: &Model, kv: KvType, pool: ThreadPool) -> Self {
        Self { backend: CpuBackend::new(model.weights().0.clone(), kv, pool), transit: Vec::new() }
    }

    /// Sets aside the buffers for a step of `tokens` rows, `outputs` of which want logits.
    pub fn reserve(&mut self, tokens: usize, outputs: usize) -> Result<()> {
        Ok(self.backend.reserve(tokens, outputs, outputs)?)
    }

    pub fn set_pool(&mut self, pool: &ThreadPool) {
        self.backend.set_pool(pool.clone());
    }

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
