//! Several devices' back ends, run as one.

use std::mem;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::cut::Piece;
use crate::{
    Adapter, Backend, BlockId, BlockKind, Cut, Hooks, MemoryUse, Node, Op, Outputs, Plan, Run, RunError,
    Scaled, Step, Value,
};

/// Runs a [`Cut`] program piece by piece. A block is one block on each device that has a part of it.
pub struct Composite<B: Backend + ?Sized = dyn Backend> {
    cut: Arc<Cut>,
    backends: Vec<Box<B>>,
    relay: Relay,
    /// The adapters that steps have used, each with its share for each device.
    adapters: Vec<(Weak<Adapter>, Vec<Arc<Adapter>>)>,
}

impl<B: Backend + ?Sized> Composite<B> {
    /// From a back end for each of [`Cut::programs`].
    pub fn new(cut: Arc<Cut>, backends: Vec<Box<B>>) -> Self {
        assert_eq!(backends.len(), cut.programs().len(), "a back end for each device");
        Self { cut, backends, relay: Relay::default(), adapters: Vec::new() }
    }

    /// Each device's back end.
    pub fn backends(&self) -> &[Box<B>] {
        &self.backends
    }

    /// The same, for changes that leave their blocks alone.
    pub fn backends_mut(&mut self) -> &mut [Box<B>] {
        &mut self.backends
    }

    fn holders(&mut self, kind: BlockKind) -> impl Iterator<Item = &mut Box<B>> {
        self.backends.iter_mut().filter(move |backend| backend.cell_bytes(kind) > 0)
    }

    /// For each device, each run's adapters. Nothing, if the step has none.
    fn shared_adapters(&mut self, step: &Step) -> Vec<Vec<Vec<Scaled>>> {
        self.adapters.retain(|(adapter, _)| adapter.strong_count() > 0);
        let devices = if step.is_adapted() { self.backends.len() } else { 0 };
        let mut share = |Scaled { adapter, scale }: &Scaled, device: usize| {
            let known = self.adapters.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(adapter));
            let index = known.unwrap_or_else(|| {
                let shares = self.cut.share(adapter).into_iter().map(Arc::new).collect();
                self.adapters.push((Arc::downgrade(adapter), shares));
                self.adapters.len() - 1
            });
            Scaled { adapter: Arc::clone(&self.adapters[index].1[device]), scale: *scale }
        };
        let mut of_run = |run: &Run, device| run.adapters.iter().map(|whole| share(whole, device)).collect();
        (0..devices).map(|device| step.runs.iter().map(|run| of_run(run, device)).collect()).collect()
    }
}

/// Carries values from piece to piece.
#[derive(Default)]
struct Relay {
    /// The values that wait for a later piece.
    slots: Vec<Vec<f32>>,
    /// The running piece's exports, which may be bound for slots that it still reads.
    exported: Vec<Vec<f32>>,
}

impl Relay {
    /// Makes a slot for each of a plan's buffers, and an empty one for the pieces' `hidden`.
    fn begin(&mut self, plan: &Plan) {
        let empty = plan.buffers().len();
        self.slots.resize_with(self.slots.len().max(empty + 1), Vec::new);
        self.slots[empty].clear();
    }

    fn run<'a, B: Backend + ?Sized>(
        &mut self,
        backend: &'a mut B,
        step: Step,
        piece: &Piece,
        plan: &Plan,
        caller: &mut dyn Hooks,
    ) -> Result<Outputs<'a>, RunError> {
        self.exported.resize_with(self.exported.len().max(piece.exports.len()), Vec::new);
        let hooks = &mut PieceHooks { caller, exported: &mut self.exported };
        let outputs = backend.run(&Step { imports: &self.slots, ..step }, hooks)?;
        for (&value, rows) in piece.exports.iter().zip(&mut self.exported) {
            mem::swap(&mut self.slots[plan.buffer_of(value)], rows);
        }
        Ok(outputs)
    }
}

/// Keeps a piece's exports, and hides its imports from the caller's hooks.
struct PieceHooks<'a> {
    caller: &'a mut dyn Hooks,
    exported: &'a mut [Vec<f32>],
}

impl Hooks for PieceHooks<'_> {
    fn abort(&mut self) -> bool {
        self.caller.abort()
    }

    fn observes(&self) -> bool {
        self.caller.observes()
    }

    fn observe(&mut self, node: &Node, rows: &[f32]) {
        if !matches!(node.op, Op::Import { .. }) {
            self.caller.observe(node, rows);
        }
    }

    fn export(&mut self, index: usize, rows: &[f32]) {
        rows.clone_into(&mut self.exported[index]);
    }
}

impl<B: Backend + ?Sized> Backend for Composite<B> {
    fn run(&mut self, step: &Step, hooks: &mut dyn Hooks) -> Result<Outputs<'_>, RunError> {
        let adapters = self.shared_adapters(step);
        let adapted = |(run, adapters)| Run { adapters, ..Run::clone(run) };
        let runs: Vec<Vec<Run>> = (adapters.iter())
            .map(|of_device| step.runs.iter().zip(of_device.iter().map(Vec::as_slice)).map(adapted).collect())
            .collect();

        let (pass, route) = (step.checked_pass(self.cut.whole())?, self.cut.route(step.role));
        let (last, earlier) = route.pieces.split_last().expect("a pass has nodes");
        let own_step = |piece: &Piece| Step {
            role: piece.role,
            runs: runs.get(piece.device).map_or(step.runs, Vec::as_slice),
            ..*step
        };
        self.relay.begin(&route.plan);
        for piece in earlier {
            self.relay.run(&mut *self.backends[piece.device], own_step(piece), piece, &route.plan, hooks)?;
        }
        let own =
            self.relay.run(&mut *self.backends[last.device], own_step(last), last, &route.plan, hooks)?;
        let waiting = |value: Value| &self.relay.slots[route.plan.buffer_of(value)][..];
        let logits = pass.logits.filter(|logits| !last.nodes.contains(&logits.0)).map_or(own.logits, waiting);
        Ok(Outputs { hidden: waiting(pass.hidden), logits, top: own.top })
    }

    fn reserve(&mut self, tokens: usize, outputs: usize, logits: usize) -> Result<(), RunError> {
        self.backends.iter_mut().try_for_each(|backend| backend.reserve(tokens, outputs, logits))
    }

    fn allocate(&mut self, kind: BlockKind, id: BlockId) -> Result<(), RunError> {
        let allocate =
            |(done, backend): (usize, &mut Box<B>)| backend.allocate(kind, id).map_err(|error| (done, error));
        let result = self.holders(kind).enumerate().try_for_each(allocate);
        result.map_err(|(done, error)| {
            self.holders(kind).take(done).for_each(|backend| backend.free(kind, id));
            error
        })
    }

    fn free(&mut self, kind: BlockKind, id: BlockId) {
        self.holders(kind).for_each(|backend| backend.free(kind, id));
    }

    fn cell_bytes(&self, kind: BlockKind) -> usize {
        self.backends.iter().map(|backend| backend.cell_bytes(kind)).sum()
    }

    fn read(
        &self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        mut bytes: &mut [u8],
    ) -> Result<(), RunError> {
        self.backends.iter().filter(|backend| backend.cell_bytes(kind) > 0).try_for_each(|backend| {
            let part = bytes.split_off_mut(..cells.len() * backend.cell_bytes(kind));
            backend.read(kind, id, cells.clone(), part.expect("bytes for these cells"))
        })
    }

    fn write(
        &mut self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        mut bytes: &[u8],
    ) -> Result<(), RunError> {
        self.holders(kind).try_for_each(|backend| {
            let part = bytes.split_off(..cells.len() * backend.cell_bytes(kind));
            backend.write(kind, id, cells.clone(), part.expect("bytes for these cells"))
        })
    }

    fn copy(&mut self, kind: BlockKind, from: (BlockId, usize), to: (BlockId, usize), count: usize) {
        self.holders(kind).for_each(|backend| backend.copy(kind, from, to, count));
    }

    fn shift_keys(&mut self, group: usize, page: BlockId, cells: Range<usize>, shift: i32) {
        let holders = self.holders(BlockKind::Page(group));
        holders.for_each(|backend| backend.shift_keys(group, page, cells.clone(), shift));
    }

    fn arithmetic(&self) -> String {
        let each: Vec<_> = self.backends.iter().map(|backend| backend.arithmetic()).collect();
        format!("{each:?} {:?}", self.cut.outline())
    }

    fn memory(&self) -> MemoryUse {
        self.backends.iter().map(|backend| backend.memory()).sum()
    }
}
