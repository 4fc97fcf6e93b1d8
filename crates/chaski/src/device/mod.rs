//! The one place that knows which back ends run a model.

mod layers;
mod layout;
mod list;
mod offload;
mod weights;

use chaski_cpu::CpuBackend;
pub use chaski_cpu::Pool as ThreadPool;
use chaski_gpu::GpuBackend;
use chaski_program::{Backend, BlockId, BlockKind, Composite, KvType, MemoryUse};

pub(crate) use self::layout::{Layout, least_memory};
pub use self::list::{DeviceInfo, DeviceKind, devices};
pub use self::offload::{Devices, Offload};
pub(crate) use self::weights::{Holding, Weights};
use crate::cache::{Full, Store};
use crate::{Model, Result};

/// What the library asks of a back end beyond running a program.
trait Runner: Backend {
    fn use_threads(&mut self, _pool: &ThreadPool) {}

    fn memory_by_device(&self) -> Vec<MemoryUse> {
        vec![self.memory()]
    }
}

impl Runner for GpuBackend {}

impl Runner for CpuBackend {
    fn use_threads(&mut self, pool: &ThreadPool) {
        self.set_pool(pool.clone());
    }
}

impl Runner for Composite<dyn Runner> {
    fn use_threads(&mut self, pool: &ThreadPool) {
        self.backends_mut().iter_mut().for_each(|backend| backend.use_threads(pool));
    }

    fn memory_by_device(&self) -> Vec<MemoryUse> {
        self.backends().iter().map(|backend| backend.memory()).collect()
    }
}

/// The back end of one context or worker.
pub(crate) struct Device {
    backend: Box<dyn Runner>,
}

impl Device {
    pub fn new(model: &Model, kv: KvType, pool: &ThreadPool) -> Result<Self> {
        let mut backends =
            model.weights().iter().map(|weights| weights.start(kv, pool)).collect::<Result<Vec<_>>>()?;
        let backend = match model.info().layout().cut.clone() {
            Some(cut) => Box::new(Composite::new(cut, backends)),
            None => backends.remove(0),
        };
        Ok(Self { backend })
    }

    /// What it holds for each of its layout's shares.
    pub fn memory(&self) -> Vec<MemoryUse> {
        self.backend.memory_by_device()
    }

    /// Sets aside the buffers for a step of `tokens` rows, `outputs` of which want logits.
    pub fn reserve(&mut self, tokens: usize, outputs: usize) -> Result<()> {
        Ok(self.backend.reserve(tokens, outputs, outputs)?)
    }

    pub fn set_pool(&mut self, pool: &ThreadPool) {
        self.backend.use_threads(pool);
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn backend_mut(&mut self) -> &mut dyn Backend {
        &mut *self.backend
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
        self.backend.copy(kind, from, to, count);
    }
}
