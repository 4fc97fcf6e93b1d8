//! The memory of one context's cache blocks.
//!
//! A kernel must reach every block of its layer, so each layer has a strip: a buffer with a slot for
//! its part of each block. A strip grows as slots are needed, and spans up to four buffers.

use std::collections::BTreeMap;
use std::ops::Range;

use chaski_program::{BlockId, BlockKind, KvLayer, KvType, Op, PAGE_CELLS, Program, Rows, RunError};

use crate::Gpu;
use crate::commands::{Bound, Commands, Span};
use crate::device::{Memory, SHARDS};
use crate::records::{Action, Cells, Side, Slots};
use crate::workspace::Workspace;

/// How one layer's part of a block is laid out, in units of 16 bytes.
#[derive(Clone)]
pub struct Part {
    pub heads: usize,
    /// The keys and the values, or else the state.
    pub sides: Vec<Side>,
    cells: usize,
}

impl Part {
    /// A unit of the keys lies beside the same of the next cell, since each thread scores a cell. A unit of
    /// the values lies beside the next of its own cell, since each thread weighs some columns.
    fn of_layer(layer: &KvLayer, kv: KvType) -> Self {
        let [keys, values] = [layer.key_width, layer.value_width].map(|width| {
            let units = match kv {
                KvType::F16 => width.div_ceil(8),
                KvType::Q8_0 => width.div_ceil(16) + width.div_ceil(128),
            };
            Side {
                start: 0,
                units: units as u32,
                unit_stride: 1,
                cell_stride: units as u32,
                width: width as u32,
            }
        });
        let sides = vec![
            Side { unit_stride: PAGE_CELLS as u32, cell_stride: 1, ..keys },
            Side { start: (layer.heads * PAGE_CELLS) as u32 * keys.units, ..values },
        ];
        Self { heads: layer.heads, sides, cells: PAGE_CELLS }
    }

    fn of_state(len: usize) -> Self {
        Self {
            heads: 1,
            sides: vec![Side { units: len.div_ceil(4) as u32, unit_stride: 1, ..Side::default() }],
            cells: 1,
        }
    }

    fn cell_bytes(&self) -> usize {
        self.sides.iter().map(|side| 16 * self.heads * side.units as usize).sum()
    }
}

/// The parts of each kind of block.
pub struct Parts {
    /// Each group's, and then the state's.
    kinds: Vec<Vec<Part>>,
    /// Where each part of the state starts, in the program's own count.
    state_starts: Vec<usize>,
}

impl Parts {
    pub fn of(program: &Program, kv: KvType) -> Self {
        let nodes = program.passes.iter().flat_map(|pass| &pass.nodes);
        let states = nodes.filter_map(|node| match &node.op {
            Op::Convolve { convolution, .. } => Some(&convolution.state),
            Op::DeltaRule(rule) => Some(&rule.state),
            _ => None,
        });
        let states: BTreeMap<_, _> = states.map(|state| (state.start, Part::of_state(state.len()))).collect();
        let groups = program.cache.groups.iter();
        let pages = groups.map(|group| group.layers.iter().map(|layer| Part::of_layer(layer, kv)).collect());
        let state_starts = states.keys().copied().collect();
        Self { kinds: pages.chain([states.into_values().collect()]).collect(), state_starts }
    }

    fn index(&self, kind: BlockKind) -> usize {
        match kind {
            BlockKind::Page(group) => group,
            BlockKind::State => self.kinds.len() - 1,
        }
    }

    pub fn cell_bytes(&self, kind: BlockKind) -> usize {
        self.kinds[self.index(kind)].iter().map(Part::cell_bytes).sum()
    }
}

pub struct Strip {
    pub part: Part,
    pub slots: Slots,
    shards: Vec<Memory>,
    capacity: usize,
    /// Absent until it has memory.
    bound: Option<Bound>,
}

impl Strip {
    fn new(part: &Part, gpu: &Gpu) -> Self {
        let bytes = part.cells * part.cell_bytes();
        let slots = Slots { units: (bytes / 16) as u32, per_shard: (gpu.binding_bytes() / bytes) as u32 };
        Self { part: part.clone(), slots, shards: Vec::new(), capacity: 0, bound: None }
    }

    fn slot_bytes(&self) -> usize {
        16 * self.slots.units as usize
    }

    pub fn bound(&self) -> &Bound {
        self.bound.as_ref().expect("an allocated block")
    }

    /// Keeps the slots that still fit. After an error it is as it was.
    fn resize(&mut self, gpu: &Gpu, capacity: usize) -> Result<(), RunError> {
        let per_shard = self.slots.per_shard as usize;
        if capacity > SHARDS * per_shard {
            return Err(RunError::OutOfMemory(capacity * self.slot_bytes()));
        }
        let bytes =
            |shard: usize| capacity.saturating_sub(shard * per_shard).min(per_shard) * self.slot_bytes();
        let fits =
            |shard: usize| self.shards.get(shard).is_some_and(|old| old.bytes() == bytes(shard).max(16));
        let changed =
            (0..SHARDS).filter(|&shard| !fits(shard)).map(|shard| Ok((shard, gpu.storage(bytes(shard))?)));
        let changed = changed.collect::<Result<Vec<_>, RunError>>()?;
        let mut encoder = gpu.0.device.create_command_encoder(&Default::default());
        for (shard, new) in changed {
            let Some(old) = self.shards.get_mut(shard) else {
                self.shards.push(new);
                continue;
            };
            encoder.copy_buffer_to_buffer(
                &old.buffer,
                0,
                &new.buffer,
                0,
                old.bytes().min(new.bytes()) as u64,
            );
            *old = new;
        }
        let buffers: Vec<_> = self.shards.iter().map(|shard| &shard.buffer).collect();
        self.bound =
            Some(Bound { group: gpu.bind(&gpu.0.layouts.cache, &buffers), sharded: capacity > per_shard });
        self.capacity = capacity;
        gpu.0.queue.submit([encoder.finish()]);
        // Waiting frees the old buffer before the next strip grows. A lost device fails the next step.
        let _ = gpu.wait();
        Ok(())
    }

    /// Moves one side of some rows. `places` lists each row's slot and cell.
    pub fn transfer(&self, commands: &mut Commands, span: &Span, side: usize, cells: Cells) {
        let (heads, side) = (self.part.heads, self.part.sides[side]);
        let units = heads * side.units as usize;
        let is_copy = [Action::CopyIn as u32, Action::CopyOut as u32].contains(&cells.action);
        let (width, divisions) = if is_copy { (units, units) } else { (heads * side.width as usize, heads) };
        let op = Cells { slots: self.slots, side, heads: heads as u32, ..cells };
        commands.cache_op(Some(self.bound()), span, width, divisions, op);
    }
}

/// The blocks of one kind.
pub struct Shelf {
    pub strips: Vec<Strip>,
    slot_of: Vec<Option<u32>>,
    /// Slots that were used before.
    vacant: Vec<u32>,
    allocated: usize,
    /// The fewest slots that it grows by.
    growth: usize,
}

impl Shelf {
    pub fn slot(&self, id: BlockId) -> u32 {
        self.slot_of.get(id as usize).copied().flatten().expect("an allocated block")
    }

    fn allocate(&mut self, gpu: &Gpu, id: BlockId) -> Result<(), RunError> {
        self.slot_of.resize(self.slot_of.len().max(id as usize + 1), None);
        if self.slot_of[id as usize].is_none() {
            if self.vacant.is_empty() {
                self.make_room(gpu, self.allocated + 1)?;
            }
            self.slot_of[id as usize] = Some(self.vacant.pop().unwrap_or(self.allocated as u32));
            self.allocated += 1;
        }
        Ok(())
    }

    /// Grows by a quarter, to copy seldom, or else by as little as will do.
    fn make_room(&mut self, gpu: &Gpu, slots: usize) -> Result<(), RunError> {
        if self.strips.iter().all(|strip| strip.capacity >= slots) {
            return Ok(());
        }
        let roomy = slots - 1 + self.growth.max(slots / 4);
        let mut resize = |capacity| self.strips.iter_mut().try_for_each(|strip| strip.resize(gpu, capacity));
        resize(roomy).or_else(|_| resize(slots))
    }

    pub fn free(&mut self, id: BlockId) {
        self.vacant.push(self.slot(id));
        self.slot_of[id as usize] = None;
        self.allocated -= 1;
    }

    /// Moves the blocks into the lowest slots, and gives back the memory of the rest.
    fn shrink(&mut self, gpu: &Gpu, workspace: &mut Workspace) -> Result<(), RunError> {
        let (allocated, cells) = (self.allocated, self.strips.first().map_or(0, |strip| strip.part.cells));
        self.vacant.sort_unstable();
        let is_high = |slot: u32| slot as usize >= allocated;
        let high: Vec<_> = (0..)
            .zip(&self.slot_of)
            .filter_map(|(id, slot)| slot.is_some_and(is_high).then_some(id))
            .collect();
        for (index, id) in high.into_iter().enumerate() {
            let (from, to) = (self.slot(id), self.vacant[index]);
            workspace.start(self.copying((from, 0), (to, 0), cells))?;
            (self.slot_of[id as usize], self.vacant[index]) = (Some(to), from);
        }
        self.vacant.clear();
        let mut roomy = self.strips.iter_mut().filter(|strip| strip.capacity > allocated);
        roomy.try_for_each(|strip| strip.resize(gpu, allocated))
    }

    /// Each end is a slot and its first cell.
    pub fn copying(&self, from: (u32, usize), to: (u32, usize), count: usize) -> Commands {
        let mut commands = Commands::default();
        self.stage(&mut commands, Action::CopyOut, from, count);
        self.stage(&mut commands, Action::CopyIn, to, count);
        commands
    }

    /// Copies `count` cells of a slot to the start of the operands, or from there.
    pub fn stage(&self, commands: &mut Commands, action: Action, (slot, first): (u32, usize), count: usize) {
        let places = places(commands, slot, first..first + count);
        let (span, mut at) = (Span { kind: Rows::Tokens, rows: 0..count }, 0);
        for strip in &self.strips {
            assert!(first + count <= strip.part.cells, "cells of a block");
            for (index, side) in strip.part.sides.iter().enumerate() {
                let cells = Cells { action: action as u32, rows: at as u32, places, ..Cells::default() };
                strip.transfer(commands, &span, index, cells);
                at += count * strip.part.heads * side.units as usize;
            }
        }
        commands.end_stage();
        commands.operands = at;
    }
}

/// Lists a row for each of some cells of a slot.
pub fn places(commands: &mut Commands, slot: u32, cells: Range<usize>) -> u32 {
    commands.list(cells.map(|cell| [slot, cell as u32]))
}

pub struct Cache {
    pub parts: Parts,
    pub in_bytes: bool,
    shelves: Vec<Shelf>,
}

impl Cache {
    pub fn new(gpu: &Gpu, program: &Program, kv: KvType) -> Self {
        let parts = Parts::of(program, kv);
        let shelf = |parts: &Vec<Part>| Shelf {
            strips: parts.iter().map(|part| Strip::new(part, gpu)).collect(),
            slot_of: Vec::new(),
            vacant: Vec::new(),
            allocated: 0,
            growth: if parts.iter().all(|part| part.cells > 1) { 4 } else { 1 },
        };
        Self { shelves: parts.kinds.iter().map(shelf).collect(), parts, in_bytes: kv == KvType::Q8_0 }
    }

    pub fn shelf(&self, kind: BlockKind) -> &Shelf {
        &self.shelves[self.parts.index(kind)]
    }

    pub fn shelf_mut(&mut self, kind: BlockKind) -> &mut Shelf {
        &mut self.shelves[self.parts.index(kind)]
    }

    /// If the device is full, the other kinds of block first give back their unused slots.
    pub fn allocate(
        &mut self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        kind: BlockKind,
        id: BlockId,
    ) -> Result<(), RunError> {
        let index = self.parts.index(kind);
        self.shelves[index].allocate(gpu, id).or_else(|_| {
            for (_, other) in self.shelves.iter_mut().enumerate().filter(|(other, _)| *other != index) {
                // One that cannot shrink keeps its blocks.
                let _ = other.shrink(gpu, workspace);
            }
            self.shelves[index].allocate(gpu, id)
        })
    }

    /// The strip of the state that starts there.
    pub fn state(&self, start: usize) -> &Strip {
        let index = self.parts.state_starts.binary_search(&start).expect("a state of the program");
        &self.shelf(BlockKind::State).strips[index]
    }

    pub fn allocated_bytes(&self) -> usize {
        let bytes =
            |shelf: &Shelf| shelf.allocated * shelf.strips.iter().map(Strip::slot_bytes).sum::<usize>();
        self.shelves.iter().map(bytes).sum()
    }
}
