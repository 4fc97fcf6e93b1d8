//! An adapter's factors on the device.

use std::collections::HashMap;

use chaski_program::{Adapter, Factor, LowRank, Program, RunError, Value};

use crate::Gpu;
use crate::model::{Bins, Weights};
use crate::records::{Record, Term};

/// Where an adapter's changes to one node lie: a [`Term`] for each matrix, and then their factors.
#[derive(Clone, Copy)]
pub struct Terms {
    pub buffer: usize,
    pub address: usize,
    pub most_rank: usize,
}

pub struct Resident {
    pub buffers: Vec<Weights>,
    /// By pass and node.
    pub nodes: HashMap<(usize, Value), Terms>,
}

fn factors(low_rank: &LowRank) -> [&[u8]; 2] {
    [&low_rank.down, &low_rank.up]
        .map(|factor: &Factor| bytemuck::cast_slice(factor.blocks(0..low_rank.bands())))
}

impl Resident {
    pub fn upload(gpu: &Gpu, program: &Program, adapter: &Adapter) -> Result<Self, RunError> {
        let (mut bins, mut nodes, mut contents) =
            (Bins::new(gpu.binding_bytes()), HashMap::new(), Vec::new());
        for (index, pass) in program.passes.iter().enumerate() {
            for (node, value) in pass.nodes.iter().zip((0..).map(Value)) {
                let matrices = 0..node.op.projections().len();
                let changes: Vec<_> =
                    matrices.map(|matrix| adapter.low_rank(pass.role, value, matrix)).collect();
                let Some(most_rank) = changes.iter().flatten().map(|change| change.rank()).max() else {
                    continue;
                };
                let bytes: usize =
                    changes.iter().flatten().flat_map(|change| factors(change)).map(<[u8]>::len).sum();
                let (buffer, address) = bins.place(changes.len() * Term::WORDS + bytes / 4);
                let terms = Terms { buffer, address, most_rank };
                nodes.insert((index, value), terms);
                contents.push((terms, changes));
            }
        }
        let buffers = bins.allocate(gpu)?;
        for (Terms { buffer, address, .. }, changes) in contents {
            let mut bytes = vec![0; changes.len() * size_of::<Term>()];
            for (index, change) in changes.into_iter().enumerate() {
                let Some(change) = change else { continue };
                let [down, up] = factors(change).map(|factor| {
                    bytes.extend_from_slice(factor);
                    (address + (bytes.len() - factor.len()) / 4) as u32
                });
                let term = Term { down, up, rank: change.rank() as u32, multiplier: change.multiplier };
                bytes[index * size_of::<Term>()..][..size_of::<Term>()]
                    .copy_from_slice(bytemuck::bytes_of(&term));
            }
            gpu.0.queue.write_buffer(&buffers[buffer].memory.buffer, 4 * address as u64, &bytes);
        }
        Ok(Self { buffers, nodes })
    }
}
