//! The back end that others are tested against: plain loops over f32, with an unrounded cache.

mod adapting;
mod rows;
mod sequences;

use std::{collections::HashMap, ops::Range, sync::Arc};

use crate::{
    Backend, BlockId, BlockKind, Hooks, KvLayer, KvSlot, MemoryUse, Op, Outputs, PAGE_CELLS, Program, Ranked,
    RunError, Step, Top,
};

/// Runs a program slowly and simply.
pub struct Reference {
    program: Arc<Program>,
    matrices: Vec<Vec<f32>>,
    /// In a page, each cell holds each layer's keys and then its values.
    blocks: HashMap<(BlockKind, BlockId), Vec<f32>>,
    values: Vec<Vec<f32>>,
    top: Vec<Ranked>,
}

fn layer_len(layer: &KvLayer) -> usize {
    layer.heads * (layer.key_width + layer.value_width)
}

fn best(logits: &[f32], top: Top) -> Vec<Ranked> {
    let ranked = |(token, &logit): (u32, &f32)| Ranked { token, logit: logit.min(f32::INFINITY) };
    let mut all: Vec<_> = (0..).zip(&logits[..top.among]).map(ranked).collect();
    all.sort_by(|a, b| b.logit.partial_cmp(&a.logit).expect("`min` left no NaN"));
    all.truncate(top.count);
    all
}

impl Reference {
    /// Decodes all of the program's weights to f32.
    pub fn new(program: Arc<Program>) -> Self {
        let matrices = program.matrices.iter().map(|matrix| matrix.to_f32()).collect();
        Self { program, matrices, blocks: HashMap::new(), values: Vec::new(), top: Vec::new() }
    }

    fn cell_len(&self, kind: BlockKind) -> usize {
        match kind {
            BlockKind::Page(group) => self.program.cache.groups[group].layers.iter().map(layer_len).sum(),
            BlockKind::State => self.program.cache.state_len,
        }
    }

    fn block_mut(&mut self, kind: BlockKind, id: BlockId) -> &mut [f32] {
        self.blocks.get_mut(&(kind, id)).expect("an allocated block")
    }

    /// Where one layer's keys and values for a cell lie in the cell's page.
    fn place(&self, slot: KvSlot, cell: usize) -> Range<usize> {
        let layers = &self.program.cache.groups[slot.group].layers;
        let before: usize = layers[..slot.layer].iter().map(layer_len).sum();
        let start = cell % PAGE_CELLS * self.cell_len(BlockKind::Page(slot.group)) + before;
        start..start + layer_len(&layers[slot.layer])
    }
}

impl Backend for Reference {
    fn run(&mut self, step: &Step, hooks: &mut dyn Hooks) -> Result<Outputs<'_>, RunError> {
        let program = Arc::clone(&self.program);
        let pass = step.checked_pass(&program)?;
        self.values.clear();
        for node in &pass.nodes {
            if hooks.abort() {
                return Err(RunError::Aborted);
            }
            let mut result = Vec::new();
            let runs = step.runs.iter();
            match &node.op {
                Op::StoreKv { key, value, slot } => {
                    runs.for_each(|run| self.store(step, run, *key, *value, *slot))
                }
                Op::Convolve { input, convolution } => {
                    runs.for_each(|run| result.extend(self.convolve(step, run, *input, convolution)));
                }
                Op::DeltaRule(rule) => runs.for_each(|run| result.extend(self.delta_rule(step, run, rule))),
                _ => (0..step.count(node.shape.rows))
                    .for_each(|row| result.extend(self.adapted_row(step, node, row))),
            }
            if hooks.observes() {
                hooks.observe(node, &result);
            }
            self.values.push(result);
        }
        for (index, value) in pass.exports.iter().enumerate() {
            hooks.export(index, &self.values[value.0]);
        }
        let logits = pass.logits.map_or(&[][..], |logits| &self.values[logits.0]);
        let hidden = &self.values[pass.hidden.0];
        let (Some(top), Some(value)) = (step.top, pass.logits) else {
            return Ok(Outputs { hidden, logits, top: &[] });
        };
        self.top = logits.chunks(pass.shape(value).width).flat_map(|row| best(row, top)).collect();
        Ok(Outputs { hidden, logits: &[], top: &self.top })
    }

    fn allocate(&mut self, kind: BlockKind, id: BlockId) -> Result<(), RunError> {
        let len = self.cell_len(kind) * if kind == BlockKind::State { 1 } else { PAGE_CELLS };
        // Reading a cell that nothing wrote should spoil the result.
        self.blocks.entry((kind, id)).or_insert_with(|| vec![f32::NAN; len]);
        Ok(())
    }

    fn free(&mut self, kind: BlockKind, id: BlockId) {
        self.blocks.remove(&(kind, id)).expect("an allocated block");
    }

    fn cell_bytes(&self, kind: BlockKind) -> usize {
        self.cell_len(kind) * size_of::<f32>()
    }

    fn read(
        &self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        bytes: &mut [u8],
    ) -> Result<(), RunError> {
        let (block, size) = (bytemuck::cast_slice(&self.blocks[&(kind, id)]), self.cell_bytes(kind));
        bytes.copy_from_slice(&block[cells.start * size..cells.end * size]);
        Ok(())
    }

    fn write(
        &mut self,
        kind: BlockKind,
        id: BlockId,
        cells: Range<usize>,
        bytes: &[u8],
    ) -> Result<(), RunError> {
        let size = self.cell_bytes(kind);
        let block = bytemuck::cast_slice_mut(self.block_mut(kind, id));
        block[cells.start * size..cells.end * size].copy_from_slice(bytes);
        Ok(())
    }

    fn copy(&mut self, kind: BlockKind, from: (BlockId, usize), to: (BlockId, usize), count: usize) {
        let len = self.cell_len(kind);
        let cells = self.blocks[&(kind, from.0)][from.1 * len..][..count * len].to_vec();
        self.block_mut(kind, to.0)[to.1 * len..][..count * len].copy_from_slice(&cells);
    }

    fn shift_keys(&mut self, group: usize, page: BlockId, cells: Range<usize>, shift: i32) {
        let program = Arc::clone(&self.program);
        for (index, layer) in program.cache.groups[group].layers.iter().enumerate() {
            let Some(rope) = layer.rope else { continue };
            for cell in cells.clone() {
                let start = self.place(KvSlot { group, layer: index }, cell).start;
                let keys = &mut self.block_mut(BlockKind::Page(group), page)[start..];
                rows::rotate(
                    &program.ropes[rope.0],
                    shift as f32,
                    1.0,
                    &mut keys[..layer.heads * layer.key_width],
                );
            }
        }
    }

    fn arithmetic(&self) -> String {
        "reference".into()
    }

    fn memory(&self) -> MemoryUse {
        let bytes = |numbers: &Vec<f32>| size_of_val(&numbers[..]);
        MemoryUse {
            model: self.matrices.iter().map(bytes).sum(),
            cache: self.blocks.values().map(bytes).sum(),
            compute: self.values.iter().map(bytes).sum(),
        }
    }
}
