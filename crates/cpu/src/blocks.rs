//! The memory of one context's cache blocks.

use std::ops::Range;

use chaski_program::{BlockId, BlockKind, CacheLayout, KvType, PAGE_CELLS, Program, RunError};

use crate::attention::PageLayout;
use crate::isa::{Isa, with_simd};
use crate::memory::{Region, View};

/// The blocks of one kind.
pub struct Shelf {
    block_bytes: usize,
    blocks: Vec<Option<Region>>,
    allocated: usize,
}

impl Shelf {
    fn new(block_bytes: usize) -> Self {
        Self { block_bytes, blocks: Vec::new(), allocated: 0 }
    }

    pub fn allocate(&mut self, id: BlockId) -> Result<(), RunError> {
        let (index, bytes) = (id as usize, self.block_bytes);
        self.blocks.resize_with(self.blocks.len().max(index + 1), || None);
        if self.blocks[index].is_none() {
            self.blocks[index] = Some(Region::new(bytes).map_err(|_| RunError::OutOfMemory(bytes))?);
            self.allocated += 1;
        }
        Ok(())
    }

    pub fn free(&mut self, id: BlockId) {
        self.blocks[id as usize].take().expect("an allocated block");
        self.allocated -= 1;
    }

    #[inline(always)]
    fn block(&self, id: BlockId) -> &Region {
        self.blocks.get(id as usize).and_then(Option::as_ref).expect("an allocated block")
    }

    #[inline(always)]
    pub fn view<T: bytemuck::Pod>(&self, id: BlockId) -> View<T> {
        self.block(id).view()
    }
}

pub struct Blocks {
    pub layouts: Vec<PageLayout>,
    pub pages: Vec<Shelf>,
    pub states: Shelf,
}

impl Blocks {
    pub fn new(cache: &CacheLayout, kv: KvType, isa: Isa) -> Self {
        let layouts: Vec<_> =
            cache.groups.iter().map(|group| PageLayout::new(group, kv, isa.lanes())).collect();
        let pages = layouts.iter().map(|layout| Shelf::new(layout.bytes)).collect();
        Self { layouts, pages, states: Shelf::new(cache.state_len * size_of::<f32>()) }
    }

    fn shelf(&self, kind: BlockKind) -> &Shelf {
        match kind {
            BlockKind::Page(group) => &self.pages[group],
            BlockKind::State => &self.states,
        }
    }

    pub fn shelf_mut(&mut self, kind: BlockKind) -> &mut Shelf {
        match kind {
            BlockKind::Page(group) => &mut self.pages[group],
            BlockKind::State => &mut self.states,
        }
    }

    pub fn cell_bytes(&self, kind: BlockKind) -> usize {
        self.shelf(kind).block_bytes / if kind == BlockKind::State { 1 } else { PAGE_CELLS }
    }

    pub fn allocated_bytes(&self) -> usize {
        self.pages.iter().chain([&self.states]).map(|shelf| shelf.allocated * shelf.block_bytes).sum()
    }

    pub fn read(&self, kind: BlockKind, id: BlockId, cells: Range<usize>, mut bytes: &mut [u8]) {
        let block = self.shelf(kind).block(id).bytes();
        self.stretches(
            kind,
            cells,
            bytes.len(),
            #[inline(always)]
            |stretch| {
                bytes
                    .split_off_mut(..stretch.len())
                    .expect("a checked length")
                    .copy_from_slice(&block[stretch]);
            },
        );
    }

    pub fn write(&mut self, kind: BlockKind, id: BlockId, cells: Range<usize>, mut bytes: &[u8]) {
        // SAFETY: `self` is borrowed exclusively.
        let block = unsafe { self.shelf(kind).view::<u8>(id).get_mut() };
        self.stretches(
            kind,
            cells,
            bytes.len(),
            #[inline(always)]
            |stretch| {
                block[stretch.clone()]
                    .copy_from_slice(bytes.split_off(..stretch.len()).expect("a checked length"));
            },
        );
    }

    #[inline(always)]
    fn stretches(
        &self,
        kind: BlockKind,
        cells: Range<usize>,
        len: usize,
        mut visit: impl FnMut(Range<usize>),
    ) {
        assert!(
            cells.end <= PAGE_CELLS && len == cells.len() * self.cell_bytes(kind),
            "bytes for these cells"
        );
        match kind {
            BlockKind::Page(group) => self.layouts[group].stretches(cells, visit),
            BlockKind::State => visit(0..len),
        }
    }

    pub fn shift_keys(
        &mut self,
        program: &Program,
        isa: Isa,
        group: usize,
        page: BlockId,
        cells: Range<usize>,
        shift: i32,
    ) {
        let page = self.pages[group].view(page);
        for (layer, layout) in program.cache.groups[group].layers.iter().zip(&self.layouts[group].layers) {
            let Some(rope) = layer.rope.map(|rope| &program.ropes[rope.0]) else { continue };
            let (mut angles, mut keys) =
                (vec![0.0; 2 * rope.frequencies.len()], vec![0.0; layer.heads * layer.key_width]);
            rope.angles(shift as f32, 1.0, &mut angles);
            for cell in cells.clone() {
                for (head, key) in keys.chunks_exact_mut(layer.key_width).enumerate() {
                    // SAFETY: `self` is borrowed exclusively.
                    unsafe { layout.keys.load(layout.head(page, head), cell, key) };
                }
                rope.rotate(&angles, &mut keys);
                for (head, key) in keys.chunks_exact(layer.key_width).enumerate() {
                    // SAFETY: as above.
                    with_simd!(isa, |simd| unsafe {
                        layout.keys.store(simd, layout.head(page, head), cell, key)
                    });
                }
            }
        }
    }
}
