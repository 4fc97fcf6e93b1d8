//! A model's weights, loaded on its devices.

use std::sync::Arc;

use chaski_cpu::{CpuBackend, CpuModel, Isa, LoadOptions, Packing};
use chaski_gpu::{GpuBackend, GpuModel};
use chaski_program::{KvType, Program};

use super::layout::Share;
use super::{Runner, ThreadPool};
use crate::system::Topology;
use crate::{Error, Result};

/// One device's weights, in the form that its back end wants.
pub(crate) enum Weights {
    /// Copies, each with its NUMA node, which matters only if there are several.
    Cpu(Vec<(usize, CpuModel)>),
    Gpu(GpuModel),
}

/// How the CPU holds its weights.
pub(crate) struct Holding<'a> {
    pub lock: bool,
    /// Weights that do not fit in memory stay in their file.
    pub fits: bool,
    /// The nodes that each get a copy.
    pub nodes: Option<&'a Topology>,
    pub pool: &'a ThreadPool,
}

fn refused(error: impl ToString) -> Error {
    Error::Device(error.to_string())
}

fn pack(program: &Arc<Program>, holding: &Holding, pool: &ThreadPool) -> Result<CpuModel> {
    let packing = if holding.fits { Packing::AtLoad } else { Packing::OnUse };
    let options = LoadOptions { isa: Isa::detect().map_err(refused)?, lock: holding.lock, packing };
    CpuModel::load(Arc::clone(program), options, pool).map_err(refused)
}

impl Weights {
    pub fn load(share: &Share, holding: &Holding) -> Result<Self> {
        let program = &share.program;
        Ok(match (&share.gpu, holding.nodes) {
            (Some(gpu), _) => Self::Gpu(GpuModel::load(Arc::clone(program), gpu).map_err(|error| {
                Error::Device(format!("cannot load the model on {}: {error}", share.name()))
            })?),
            (None, Some(topology)) => Self::Cpu(topology.on_each_node(|place| {
                Ok((place.nodes[0], pack(program, holding, &ThreadPool::new(place.threads))?))
            })?),
            (None, None) => Self::Cpu(vec![(0, pack(program, holding, holding.pool)?)]),
        })
    }

    /// A back end with an empty cache. On the CPU it reads a copy near the calling thread.
    pub(super) fn start(&self, kv: KvType, pool: &ThreadPool) -> Result<Box<dyn Runner>> {
        Ok(match self {
            Self::Cpu(copies) => {
                let nodes = if copies.len() > 1 { Topology::detect().nodes() } else { Vec::new() };
                let (_, nearest) = copies.iter().find(|(node, _)| nodes.contains(node)).unwrap_or(&copies[0]);
                Box::new(CpuBackend::new(nearest.clone(), kv, pool.clone()))
            }
            Self::Gpu(model) => Box::new(GpuBackend::new(model.clone(), kv).map_err(refused)?),
        })
    }
}
