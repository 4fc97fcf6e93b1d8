//! Shares one program out among devices.
//!
//! Each device gets an ordinary program with only its own matrices, cache layers and state. Its
//! passes are pieces: the stretches of the whole program's passes that it runs without a break.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::{
    Adapter, CacheLayout, KvGroup, KvSlot, MatrixId, Node, Op, Pass, Plan, Program, Role, Rows, Shape, Value,
};

/// A program as one program for each device, and the order in which their pieces run.
pub struct Cut {
    whole: Arc<Program>,
    programs: Vec<Arc<Program>>,
    /// One for each of the whole program's passes.
    routes: Vec<Route>,
}

/// How one pass runs. Between devices, a value waits in the slot that `plan` names for it.
pub(crate) struct Route {
    pub plan: Plan,
    pub pieces: Vec<Piece>,
}

pub(crate) struct Piece {
    pub device: usize,
    /// Its pass in the device's program.
    pub role: Role,
    /// Its nodes in the whole pass.
    pub nodes: Range<usize>,
    /// What each of those is in its own pass.
    values: Vec<Value>,
    /// The values of the whole pass that it exports.
    pub exports: Vec<Value>,
}

impl Cut {
    /// Puts each node on the device that `place` names, out of `devices`.
    ///
    /// Keys and values never travel, so a node that uses a cache layer runs on the device that
    /// first stores there, wherever it was placed.
    pub fn new(whole: Arc<Program>, devices: usize, mut place: impl FnMut(&Pass, Value) -> usize) -> Self {
        let mut shares: Vec<_> = (0..devices).map(|_| Share::new(&whole)).collect();
        let mut homes = HashMap::new();
        let route = |pass: &Pass| {
            let wanted = (0..pass.nodes.len()).map(|node| place(pass, Value(node)));
            Route::new(pass, &beside_their_cache(pass, wanted, &mut homes), &mut shares)
        };
        let routes = whole.passes.iter().map(route).collect();
        let programs = shares.into_iter().map(|share| Arc::new(share.program)).collect();
        Self { whole, programs, routes }
    }

    /// The program that was cut.
    pub fn whole(&self) -> &Arc<Program> {
        &self.whole
    }

    /// Each device's program.
    pub fn programs(&self) -> &[Arc<Program>] {
        &self.programs
    }

    /// For each pass, its pieces' devices and nodes.
    pub fn outline(&self) -> Vec<Vec<(usize, Range<usize>)>> {
        let outline = |piece: &Piece| (piece.device, piece.nodes.clone());
        self.routes.iter().map(|route| route.pieces.iter().map(outline).collect()).collect()
    }

    pub(crate) fn route(&self, role: Role) -> &Route {
        &self.routes[self.whole.passes.iter().position(|pass| pass.role == role).expect("a checked step")]
    }

    /// An adapter of the whole program, as one for each device's.
    pub(crate) fn share(&self, adapter: &Adapter) -> Vec<Adapter> {
        let mut shares = vec![Adapter::default(); self.programs.len()];
        for (pass, route) in self.whole.passes.iter().zip(&self.routes) {
            for piece in &route.pieces {
                for (node, &value) in piece.nodes.clone().zip(&piece.values) {
                    if let Some(change) = adapter.change(pass.role, Value(node)) {
                        shares[piece.device].change_mut(piece.role, value).clone_from(change);
                    }
                }
            }
        }
        shares
    }
}

/// Each node's device. `homes` holds that of each cache layer that has been stored in so far.
fn beside_their_cache(
    pass: &Pass,
    wanted: impl Iterator<Item = usize>,
    homes: &mut HashMap<KvSlot, usize>,
) -> Vec<usize> {
    let mut stored = HashSet::new();
    let device = |(node, wanted): (&Node, usize)| match node.op {
        // A slot that one pass stores in again holds nothing for long, so each device has its own.
        Op::StoreKv { slot, .. } if !stored.insert(slot) => {
            homes.insert(slot, wanted);
            wanted
        }
        Op::StoreKv { slot, .. } | Op::Attention { slot, .. } => *homes.entry(slot).or_insert(wanted),
        _ => wanted,
    };
    pass.nodes.iter().zip(wanted).map(device).collect()
}

impl Route {
    fn new(pass: &Pass, devices: &[usize], shares: &mut [Share]) -> Self {
        let (plan, mut last_reader) = (Plan::new(pass), vec![0; pass.nodes.len()]);
        for (index, node) in pass.nodes.iter().enumerate() {
            node.op.inputs().iter().for_each(|input| last_reader[input.0] = index);
        }
        pass.results().for_each(|result| last_reader[result.0] = usize::MAX);

        let (mut pieces, mut start) = (Vec::new(), 0);
        for stretch in devices.chunk_by(|a, b| a == b) {
            let (device, nodes) = (stretch[0], start..start + stretch.len());
            start = nodes.end;
            // Logits are large, so the last piece hands them over where they lie.
            let logits = pass.logits.filter(|logits| nodes.end == devices.len() && nodes.contains(&logits.0));
            let is_needed = |&value: &Value| last_reader[value.0] >= nodes.end && Some(value) != logits;
            let exports: Vec<_> = nodes.clone().map(Value).filter(is_needed).collect();

            let share = &mut shares[device];
            let (own_nodes, values) = share.adopt(pass, nodes.clone(), &plan);
            let own = |value: &Value| values[value.0 - nodes.start];
            let role = Role::Piece(share.program.passes.len());
            share.program.passes.push(Pass {
                role,
                causal: pass.causal,
                nodes: own_nodes,
                hidden: Value(0),
                logits: logits.as_ref().map(own),
                exports: exports.iter().map(own).collect(),
            });
            pieces.push(Piece { device, role, nodes, values, exports });
        }
        Self { plan, pieces }
    }
}

/// One device's program as it grows, with its names for the whole program's parts.
struct Share<'a> {
    whole: &'a Program,
    program: Program,
    matrices: HashMap<MatrixId, MatrixId>,
    layers: HashMap<KvSlot, usize>,
}

impl<'a> Share<'a> {
    fn new(whole: &'a Program) -> Self {
        // Groups keep their numbers, so that one set of page tables serves every device.
        let emptied = |group: &KvGroup| KvGroup { retention: group.retention, layers: Vec::new() };
        let program = Program {
            matrices: Vec::new(),
            origins: Vec::new(),
            ropes: whole.ropes.clone(),
            cache: CacheLayout { groups: whole.cache.groups.iter().map(emptied).collect(), state_len: 0 },
            passes: Vec::new(),
        };
        Self { whole, program, matrices: HashMap::new(), layers: HashMap::new() }
    }

    /// The nodes of a piece, starting with its empty `hidden`, and the places of `nodes` among them.
    fn adopt(&mut self, pass: &Pass, nodes: Range<usize>, plan: &Plan) -> (Vec<Node>, Vec<Value>) {
        let import = |name: &str, slot, shape| Node { name: name.into(), op: Op::Import { slot }, shape };
        let mut adopted =
            vec![import("hidden", plan.buffers().len(), Shape { rows: Rows::Outputs, width: 0 })];
        let mut places = HashMap::new();
        for index in nodes.clone() {
            let mut node = pass.nodes[index].clone();
            for input in inputs_mut(&mut node.op) {
                *input = *places.entry(*input).or_insert_with(|| {
                    adopted.push(import(
                        &pass.nodes[input.0].name,
                        plan.buffer_of(*input),
                        pass.shape(*input),
                    ));
                    Value(adopted.len() - 1)
                });
            }
            self.take_parts(&mut node.op);
            places.insert(Value(index), Value(adopted.len()));
            adopted.push(node);
        }
        (adopted, nodes.map(|index| places[&Value(index)]).collect())
    }

    /// Takes on the matrices, cache layer and state that an op uses, and gives it their new names.
    fn take_parts(&mut self, op: &mut Op) {
        match op {
            Op::Embed { table, .. } => self.take_matrix(table),
            Op::Linear { projection, .. } => self.take_matrix(&mut projection.matrix),
            Op::HeadLinear { heads, .. } => {
                heads.iter_mut().for_each(|head| self.take_matrix(&mut head.matrix))
            }
            Op::Experts { experts, .. } => {
                for expert in &mut experts.experts {
                    for projection in [&mut expert.gate, &mut expert.up, &mut expert.down] {
                        self.take_matrix(&mut projection.matrix);
                    }
                }
            }
            Op::StoreKv { slot, .. } | Op::Attention { slot, .. } => {
                slot.layer = *self.layers.entry(*slot).or_insert_with(|| {
                    let layers = &mut self.program.cache.groups[slot.group].layers;
                    layers.push(self.whole.cache.layer(*slot).clone());
                    layers.len() - 1
                });
            }
            Op::Convolve { convolution, .. } => self.take_state(&mut convolution.state),
            Op::DeltaRule(rule) => self.take_state(&mut rule.state),
            _ => {}
        }
    }

    fn take_matrix(&mut self, id: &mut MatrixId) {
        *id = *self.matrices.entry(*id).or_insert_with(|| {
            self.program.matrices.push(self.whole.matrices[id.0].clone());
            self.program.origins.push(self.whole.origins[id.0].clone());
            MatrixId(self.program.matrices.len() - 1)
        });
    }

    fn take_state(&mut self, state: &mut Range<usize>) {
        let len = &mut self.program.cache.state_len;
        *state = *len..*len + state.len();
        *len = state.end;
    }
}

fn inputs_mut(op: &mut Op) -> Vec<&mut Value> {
    match op {
        Op::Embed { .. } | Op::Import { .. } => vec![],
        Op::Norm { input, .. }
        | Op::Linear { input, .. }
        | Op::HeadLinear { input, .. }
        | Op::Rope { input, .. }
        | Op::Attention { query: input, .. }
        | Op::Scale { input, .. }
        | Op::Select { input, .. }
        | Op::Convolve { input, .. } => vec![input],
        Op::StoreKv { key: left, value: right, .. }
        | Op::Add { left, right }
        | Op::Experts { input: left, scores: right, .. } => vec![left, right],
        Op::Activate { input, gated, .. } => [input].into_iter().chain(gated).collect(),
        Op::Join { parts, .. } => parts.iter_mut().map(|part| &mut part.value).collect(),
        Op::DeltaRule(rule) => {
            vec![&mut rule.query, &mut rule.key, &mut rule.value, &mut rule.log_decay, &mut rule.strength]
        }
    }
}
