//! A program with its weights on a device, which any number of back ends share.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use chaski_formats::{Tensor, WeightType};
use chaski_program::{Adapter, MatrixId, Node, Op, Plan, Program, RunError, ScoreBias, Vector};

use crate::device::Memory;
use crate::format::{Format, PANEL};
use crate::kernels::{DELTA_TEAM, MOST_EXPERTS};
use crate::low_rank::Resident;
use crate::records::{NONE, Piece};
use crate::{Gpu, GpuError};

/// Larger buffers save nothing, and are harder for a driver to place.
const LARGEST_BUFFER: usize = 1 << 30;
/// A thread packs about this much before it lets go of the file's pages.
const PACKED_AT_ONCE: usize = 4 << 20;
/// Uploads wait in host memory until they are submitted.
const UPLOADS_AT_ONCE: usize = 16;
/// The smallest binding that Vulkan and Metal allow.
const SMALLEST_BINDING: usize = 128 << 20;

/// Whether the GPU back end can run a node, and if not, why.
pub fn supports(program: &Program, node: &Node) -> Result<(), String> {
    let at_most = |what: &str, count: usize, most: usize| match count <= most {
        true => Ok(()),
        false => Err(format!("it has {count} {what}, and the kernels take up to {most}")),
    };
    match &node.op {
        Op::Experts { experts, .. } => {
            at_most("experts", experts.experts.len(), MOST_EXPERTS)?;
            let bytes = node.op.matrices().into_iter().map(|id| packed_bytes(&program.matrices[id.0]));
            at_most("bytes in an expert's matrix", bytes.max().unwrap_or(0), SMALLEST_BINDING)
        }
        Op::Convolve { convolution, .. } => at_most("taps", convolution.taps.len() / node.shape.width, 16),
        Op::DeltaRule(rule) => at_most("columns in a key", rule.key_width, 64 * DELTA_TEAM),
        _ => Ok(()),
    }
}

fn packed_bytes(tensor: &Tensor) -> usize {
    4 * tensor.rows().div_ceil(PANEL) * Format::of(tensor.weight_type()).panel_words(tensor.columns())
}

/// Fills buffers of a limited size, one after another.
pub(crate) struct Bins {
    /// The words in each.
    pub sizes: Vec<usize>,
    limit: usize,
}

impl Bins {
    pub fn new(binding_bytes: usize) -> Self {
        Self { sizes: Vec::new(), limit: binding_bytes.min(LARGEST_BUFFER) / 4 }
    }

    /// The buffer and the offset for this many words.
    pub fn place(&mut self, words: usize) -> (usize, usize) {
        if self.sizes.last().is_none_or(|size| size + words > self.limit) {
            self.sizes.push(0);
        }
        let buffer = self.sizes.len() - 1;
        self.sizes[buffer] += words;
        (buffer, self.sizes[buffer] - words)
    }

    pub fn allocate(&self, gpu: &Gpu) -> Result<Vec<Weights>, RunError> {
        let allocate = |&words: &usize| {
            let memory = gpu.storage(4 * words)?;
            Ok(Weights { group: gpu.bind(&gpu.0.layouts.weights, &[&memory.buffer; 2]), memory })
        };
        self.sizes.iter().map(allocate).collect()
    }
}

pub(crate) struct Weights {
    pub memory: Memory,
    pub group: wgpu::BindGroup,
}

/// What the products of one dispatch have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tag {
    pub kind: WeightType,
    pub buffer: usize,
}

impl Tag {
    pub fn number(self) -> u32 {
        (self.buffer * WeightType::ALL.len()) as u32 + self.kind as u32
    }
}

/// Where some rows of a matrix go.
#[derive(Clone)]
struct Stretch {
    buffer: usize,
    offset: usize,
    rows: Range<usize>,
}

/// A [`Piece`] among the constants, and what the host needs to know of it.
#[derive(Clone, Copy)]
pub(crate) struct Placed {
    pub address: u32,
    /// Which of its node's projections it belongs to.
    pub projection: usize,
    pub tag: Tag,
    pub rows: usize,
}

/// Where everything goes on the device. Working it out reads no matrix.
pub(crate) struct Layout {
    bins: Bins,
    stretches: HashMap<MatrixId, Vec<Stretch>>,
    constants: Vec<u32>,
    /// By where each vector is on the host, which the program keeps alive.
    vectors: HashMap<usize, u32>,
    pub codebooks: HashMap<WeightType, u32>,
    /// For each pass and node, its matrices' pieces in order.
    pub pieces: Vec<Vec<Vec<Placed>>>,
}

fn vectors(op: &Op) -> Vec<&Vector> {
    let own = match op {
        Op::Norm { norm, .. } => vec![norm.weight.as_ref(), norm.bias.as_ref()],
        Op::Scale { factors, .. } => vec![Some(factors)],
        Op::Convolve { convolution, .. } => vec![Some(&convolution.taps)],
        Op::Experts { experts, .. } => {
            vec![Some(&experts.routing.factors), experts.routing.choice_bias.as_ref()]
        }
        Op::Attention { attention, .. } => {
            let terms = attention
                .bias
                .as_ref()
                .map(|(ScoreBias::Slopes(terms) | ScoreBias::Table { terms, .. })| terms);
            vec![attention.sinks.as_ref(), terms]
        }
        _ => Vec::new(),
    };
    own.into_iter()
        .chain(op.projections().into_iter().map(|projection| projection.bias.as_ref()))
        .flatten()
        .collect()
}

impl Layout {
    pub fn new(program: &Program, binding_bytes: usize) -> Self {
        let mut layout = Self {
            bins: Bins::new(binding_bytes),
            stretches: HashMap::new(),
            constants: Vec::new(),
            vectors: HashMap::new(),
            codebooks: HashMap::new(),
            pieces: Vec::new(),
        };
        let passes = program.passes.iter();
        layout.pieces =
            passes.map(|pass| pass.nodes.iter().map(|node| layout.add(program, node)).collect()).collect();
        // Kernels read four numbers at a time.
        layout.constants.resize(layout.constants.len().next_multiple_of(4) + 4, 0);
        layout
    }

    fn add(&mut self, program: &Program, node: &Node) -> Vec<Placed> {
        let mut append = |words: &[u32]| {
            self.constants.extend_from_slice(words);
            (self.constants.len() - words.len()) as u32
        };
        for vector in vectors(&node.op) {
            self.vectors
                .entry(vector.as_ptr().addr())
                .or_insert_with(|| append(bytemuck::cast_slice(vector)));
        }
        let projections = node.op.projections();
        for kind in projections.iter().map(|projection| program.matrices[projection.matrix.0].weight_type()) {
            self.codebooks.entry(kind).or_insert_with(|| append(&Format::of(kind).codebook()));
        }
        let mut placed = Vec::new();
        for (index, projection) in projections.into_iter().enumerate() {
            let (tensor, bias) = (&program.matrices[projection.matrix.0], self.vector(&projection.bias));
            let stretches =
                self.stretches.entry(projection.matrix).or_insert_with(|| cut(tensor, &mut self.bins));
            for Stretch { buffer, offset, rows } in stretches.iter().cloned() {
                let tag = Tag { kind: tensor.weight_type(), buffer };
                placed.push(Placed {
                    address: self.constants.len() as u32,
                    projection: index,
                    tag,
                    rows: rows.len(),
                });
                let (first_row, rows, scale) = (rows.start as u32, rows.len() as u32, projection.scale);
                let piece = Piece { tag: tag.number(), offset: offset as u32, first_row, rows, scale, bias };
                self.constants.extend_from_slice(bytemuck::cast_slice(&[piece]));
            }
        }
        placed
    }

    /// A vector's address among the constants.
    pub fn vector<'a>(&self, vector: impl Into<Option<&'a Vector>>) -> u32 {
        vector.into().map_or(NONE, |vector| self.vectors[&vector.as_ptr().addr()])
    }

    pub fn bytes(&self) -> usize {
        4 * (self.bins.sizes.iter().sum::<usize>() + self.constants.len())
    }
}

/// Places a matrix, in as few pieces as fit in buffers.
fn cut(tensor: &Tensor, bins: &mut Bins) -> Vec<Stretch> {
    let panel = Format::of(tensor.weight_type()).panel_words(tensor.columns());
    let most = PANEL * (bins.limit / panel).max(1);
    let place = |first: usize| {
        let rows = first..tensor.rows().min(first + most);
        let (buffer, offset) = bins.place(rows.len().div_ceil(PANEL) * panel);
        Stretch { buffer, offset, rows }
    };
    (0..tensor.rows()).step_by(most).map(place).collect()
}

/// A program that is ready to run. Clones share the weights.
#[derive(Clone)]
pub struct GpuModel(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub gpu: Gpu,
    pub program: Arc<Program>,
    pub layout: Layout,
    pub plans: Vec<Plan>,
    pub weights: Vec<Weights>,
    pub constants: Memory,
    adapters: Mutex<Vec<(Weak<Adapter>, Arc<Resident>)>>,
}

impl GpuModel {
    /// Packs and uploads the matrices that the program multiplies by. Tables that it only looks rows up
    /// in stay on the host.
    pub fn load(program: Arc<Program>, gpu: &Gpu) -> Result<Self, GpuError> {
        gpu.check()?;
        let layout = Layout::new(&program, gpu.binding_bytes());
        let nodes = program.passes.iter().flat_map(|pass| &pass.nodes);
        for (node, pieces) in nodes.zip(layout.pieces.iter().flatten()) {
            let unsupported = |cause| GpuError::Unsupported(node.name.clone(), cause);
            supports(&program, node).map_err(unsupported)?;
            if matches!(&node.op, Op::Experts { experts, .. } if pieces.len() > 3 * experts.experts.len()) {
                return Err(unsupported("an expert's matrix does not fit in one buffer".into()));
            }
        }
        let (weights, constants) = (layout.bins.allocate(gpu)?, gpu.storage(4 * layout.constants.len())?);
        gpu.0.queue.write_buffer(&constants.buffer, 0, bytemuck::cast_slice(&layout.constants));
        let plans = program.passes.iter().map(Plan::new).collect();
        let loaded = Loaded {
            gpu: gpu.clone(),
            program,
            layout,
            plans,
            weights,
            constants,
            adapters: Mutex::default(),
        };
        loaded.upload()?;
        Ok(Self(Arc::new(loaded)))
    }

    /// What it runs.
    pub fn program(&self) -> &Arc<Program> {
        &self.0.program
    }

    /// Where it runs.
    pub fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }
}

impl Loaded {
    fn upload(&self) -> Result<(), RunError> {
        let mut batches = Vec::new();
        for (matrix, stretches) in &self.layout.stretches {
            let tensor = &self.program.matrices[matrix.0];
            let panel = Format::of(tensor.weight_type()).panel_words(tensor.columns());
            let at_once = PANEL * PACKED_AT_ONCE.div_ceil(4 * panel);
            for Stretch { buffer, offset, rows } in stretches {
                batches.extend(rows.clone().step_by(at_once).map(|first| {
                    let offset = offset + (first - rows.start) / PANEL * panel;
                    (tensor, Stretch { buffer: *buffer, offset, rows: first..rows.end.min(first + at_once) })
                }));
            }
        }
        batches.sort_by_key(|(_, stretch)| (stretch.buffer, stretch.offset));
        let next = AtomicUsize::new(0);
        let work = || loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some((tensor, stretch)) = batches.get(index) else { return Ok(()) };
            self.upload_rows(tensor, stretch);
            if (index + 1).is_multiple_of(UPLOADS_AT_ONCE) {
                self.gpu.flush()?;
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| {
            let helpers: Vec<_> =
                (1..threads.min(self.layout.bytes() / PACKED_AT_ONCE)).map(|_| scope.spawn(work)).collect();
            helpers.into_iter().fold(work(), |outcome: Result<(), RunError>, helper| {
                outcome.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })?;
        self.gpu.flush()
    }

    fn upload_rows(&self, tensor: &Tensor, Stretch { buffer, offset, rows }: &Stretch) {
        let format = Format::of(tensor.weight_type());
        let mut panels = vec![0; rows.len().div_ceil(PANEL) * format.panel_words(tensor.columns())];
        format.pack(&tensor.row_bytes(rows.clone()), tensor.columns(), &mut panels);
        tensor.release(rows.clone());
        let target = &self.weights[*buffer].memory.buffer;
        self.gpu.0.queue.write_buffer(target, 4 * *offset as u64, bytemuck::cast_slice(&panels));
    }

    /// An adapter's copy on the device, which is made when first needed and lasts while the adapter does.
    pub fn resident(&self, adapter: &Arc<Adapter>) -> Result<Arc<Resident>, RunError> {
        let mut known = self.adapters.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|(adapter, _)| adapter.strong_count() > 0);
        if let Some((_, resident)) = known.iter().find(|(other, _)| other.as_ptr() == Arc::as_ptr(adapter)) {
            return Ok(Arc::clone(resident));
        }
        let resident = Arc::new(Resident::upload(&self.gpu, &self.program, adapter)?);
        known.push((Arc::downgrade(adapter), Arc::clone(&resident)));
        Ok(resident)
    }
}
