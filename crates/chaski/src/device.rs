//! The one place that knows which back end runs a model.

use std::sync::Arc;

pub(crate) use chaski_cpu::Footprint;
pub use chaski_cpu::Pool as ThreadPool;
use chaski_cpu::{CpuBackend, CpuModel, Isa, LoadOptions, Packing};
use chaski_program::{Backend, BlockId, BlockKind, KvType, Program};

use crate::cache::{Full, Store};
use crate::system::Topology;
use crate::{Error, Model, Result};

/// A model's weights, in the form that its back end wants.
pub(crate) struct Weights {
    /// Each with its NUMA node, which matters only if there are several.
    copies: Vec<(usize, CpuModel)>,
}

fn refused(error: impl ToString) -> Error {
    Error::Device(error.to_string())
}

impl Weights {
    /// Weights that do not fit in memory stay in their file.
    pub fn load(program: &Arc<Program>, lock: bool, fits: bool, pool: &ThreadPool) -> Result<Self> {
        let packing = if fits { Packing::AtLoad } else { Packing::OnUse };
        let options = LoadOptions { isa: Isa::detect().map_err(refused)?, lock, packing };
        Ok(Self { copies: vec![(0, CpuModel::load(Arc::clone(program), options, pool).map_err(refused)?)] })
    }

    pub fn load_on_each_node(program: &Arc<Program>, lock: bool, topology: &Topology) -> Result<Self> {
        let copies = topology.on_each_node(|place| {
            let (_, copy) =
                Self::load(program, lock, true, &ThreadPool::new(place.threads))?.copies.remove(0);
            Ok((place.nodes[0], copy))
        })?;
        Ok(Self { copies })
    }

    /// The copy on a node that the calling thread may run on.
    fn nearest(&self) -> &CpuModel {
        let nodes = if self.copies.len() > 1 { Topology::detect().nodes() } else { Vec::new() };
        &self.copies.iter().find(|(node, _)| nodes.contains(node)).unwrap_or(&self.copies[0]).1
    }

    pub fn device_name(&self) -> String {
        format!("CPU ({})", self.copies[0].1.isa())
    }
}

/// The back end of one context or worker.
pub(crate) struct Device {
    backend: CpuBackend,
}

impl Device {
    pub fn new(model: &Model, kv: KvType, pool: ThreadPool) -> Self {
        Self { backend: CpuBackend::new(model.weights().nearest().clone(), kv, pool) }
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
        self.backend.copy(kind, from, to, count);
    }
}
