//! How a page holds keys and values.
//!
//! A page is its layers' heads one after another, each with its keys and then its values. Keys lie
//! with a vector of cells side by side, so that lanes work on different cells; values lie cell by
//! cell, so that lanes work on different columns. Neither product then sums across lanes.

use std::ops::Range;

use chaski_program::{KvGroup, KvLayer, KvType, PAGE_CELLS};
use half::f16;

use crate::memory::View;
use crate::simd::{MAX_LANES, Simd, math};

/// Columns that share a scale in a Q8_0 cache.
const SCALED_TOGETHER: usize = 32;

/// An array with an item for each cell and column.
#[derive(Clone, Copy, Default)]
struct Strip {
    offset: usize,
    item_bytes: usize,
    columns: usize,
    /// Cells that lie side by side.
    abreast: usize,
}

impl Strip {
    #[inline(always)]
    fn end(self) -> usize {
        self.offset + PAGE_CELLS * self.columns * self.item_bytes
    }

    /// The index of a cell's first item. The rest follow at intervals of `abreast`.
    #[inline(always)]
    fn first_item(self, cell: usize) -> usize {
        let within = cell & (self.abreast - 1);
        (cell - within) * self.columns + within
    }

    #[inline(always)]
    fn items<T: bytemuck::Pod>(self, head: View<u8>) -> View<T> {
        head.part(self.offset..self.end()).cast()
    }

    /// # Safety
    /// Nobody else touches this cell.
    #[inline(always)]
    unsafe fn put<T: bytemuck::Pod>(self, head: View<u8>, cell: usize, first_column: usize, items: &[T]) {
        let (strip, first) = (self.items::<T>(head), self.first_item(cell) + first_column * self.abreast);
        // SAFETY: the caller's promise.
        unsafe { strip.part(first..strip.len()).scatter(self.abreast, items) }
    }
}

/// A head's keys, or its values.
#[derive(Clone, Copy)]
pub struct Side {
    numbers: Strip,
    /// Empty unless the numbers are bytes.
    scales: Strip,
    width: usize,
}

impl Side {
    fn new(offset: usize, kv: KvType, width: usize, columns: usize, abreast: usize) -> Self {
        let (item_bytes, scales) = match kv {
            KvType::F16 => (2, 0),
            KvType::Q8_0 => (1, width.div_ceil(SCALED_TOGETHER)),
        };
        let numbers = Strip { offset, item_bytes, columns, abreast };
        Self {
            numbers,
            scales: Strip { offset: numbers.end(), item_bytes: 2, columns: scales, abreast },
            width,
        }
    }

    /// The width, with any padding.
    pub fn columns(&self) -> usize {
        self.numbers.columns
    }

    pub fn address(&self, head: View<u8>) -> *const u8 {
        head.address().wrapping_add(self.numbers.offset)
    }

    /// Rounds and stores one cell. What is too large for f16 becomes the largest that is not.
    ///
    /// # Safety
    /// The head's memory lives, and nobody else touches this cell.
    #[inline(always)]
    pub unsafe fn store<I: Simd>(&self, simd: I, head: View<u8>, cell: usize, numbers: &[f32]) {
        let most = f16::MAX.to_f32();
        for (index, numbers) in numbers.chunks(SCALED_TOGETHER).enumerate() {
            let first = index * SCALED_TOGETHER;
            let count = SCALED_TOGETHER.min(self.columns() - first);
            let mut padded = [0.0; SCALED_TOGETHER];
            let numbers = numbers.first_chunk().unwrap_or_else(|| {
                padded[..numbers.len()].copy_from_slice(numbers);
                &padded
            });
            if self.scales.columns == 0 {
                let mut halves = [f16::ZERO; SCALED_TOGETHER];
                for (numbers, halves) in numbers.chunks_exact(I::LANES).zip(halves.chunks_exact_mut(I::LANES))
                {
                    let bounded = simd.min(simd.splat(most), simd.max(simd.splat(-most), simd.load(numbers)));
                    simd.store_f16(bounded, halves);
                }
                // SAFETY: the caller's promise.
                unsafe { self.numbers.put(head, cell, first, &halves[..count]) };
            } else {
                let (mut bytes, mut scale) = ([0; SCALED_TOGETHER], [f16::ZERO; MAX_LANES]);
                let unit = math::round_to_bytes(simd, numbers, 127, &mut bytes);
                simd.store_f16(simd.min(simd.splat(most), simd.splat(unit)), &mut scale);
                // SAFETY: the caller's promise.
                unsafe {
                    self.numbers.put(head, cell, first, &bytes[..count]);
                    self.scales.put(head, cell, index, &scale[..1]);
                }
            }
        }
    }

    /// One cell's numbers.
    ///
    /// # Safety
    /// The head's memory lives, and nobody writes it.
    pub unsafe fn load(&self, head: View<u8>, cell: usize, numbers: &mut [f32]) {
        let at = |strip: Strip, column: usize| strip.first_item(cell) + column * strip.abreast;
        for (column, number) in numbers.iter_mut().enumerate().take(self.width) {
            // SAFETY: the caller's promise.
            *number = unsafe {
                if self.scales.columns == 0 {
                    self.numbers.items::<f16>(head).get()[at(self.numbers, column)].to_f32()
                } else {
                    let scale =
                        self.scales.items::<f16>(head).get()[at(self.scales, column / SCALED_TOGETHER)];
                    f32::from(self.numbers.items::<i8>(head).get()[at(self.numbers, column)]) * scale.to_f32()
                }
            };
        }
    }

    /// Some cells as floats, in the page's order: in place, or else widened into `scratch`.
    /// Keys are asked for in whole vectors.
    ///
    /// # Safety
    /// The head's memory lives, and nobody writes it.
    #[inline(always)]
    pub unsafe fn floats<'a, I: Simd>(
        &self,
        simd: I,
        head: View<u8>,
        cells: Range<usize>,
        ahead: *const u8,
        scratch: &'a mut [f32],
    ) -> Stored<'a> {
        let of_cells = |strip: Strip| cells.start * strip.columns..cells.end * strip.columns;
        if self.scales.columns == 0 {
            // SAFETY: the caller's promise.
            return Stored::Halves(unsafe { self.numbers.items(head).part(of_cells(self.numbers)).get() });
        }
        // SAFETY: the caller's promise.
        let (bytes, scales): (&[i8], &[f16]) = unsafe {
            let bytes = self.numbers.items(head).part(of_cells(self.numbers));
            (bytes.get(), self.scales.items(head).part(of_cells(self.scales)).get())
        };
        let (abreast, mut index, mut scale_index) = (self.numbers.abreast, 0, 0);
        while index < bytes.len() {
            for first in (0..self.columns()).step_by(SCALED_TOGETHER) {
                let scale = match abreast {
                    1 => simd.load_f16(&[scales[scale_index]; MAX_LANES]),
                    _ => simd.load_f16(&scales[scale_index..]),
                };
                let items = index..index + SCALED_TOGETHER.min(self.columns() - first) * abreast;
                (index, scale_index) = (items.end, scale_index + abreast);
                let widened = scratch[items.clone()].chunks_exact_mut(I::LANES);
                for (at, (bytes, widened)) in
                    bytes[items.clone()].chunks_exact(I::LANES).zip(widened).enumerate()
                {
                    simd.prefetch(ahead.wrapping_add(items.start + at * I::LANES));
                    simd.store(simd.mul(simd.to_float(simd.load_i8(bytes)), scale), widened);
                }
            }
        }
        Stored::Singles(&scratch[..bytes.len()])
    }
}

pub enum Stored<'a> {
    Halves(&'a [f16]),
    Singles(&'a [f32]),
}

/// One layer's part of a page.
pub struct LayerLayout {
    offset: usize,
    pub heads: usize,
    pub keys: Side,
    pub values: Side,
}

impl LayerLayout {
    fn new(offset: usize, layer: &KvLayer, kv: KvType, lanes: usize) -> Self {
        let keys = Side::new(0, kv, layer.key_width, layer.key_width, lanes);
        let padded = layer.value_width.next_multiple_of(lanes);
        let values = Side::new(keys.scales.end(), kv, layer.value_width, padded, 1);
        Self { offset, heads: layer.heads, keys, values }
    }

    #[inline(always)]
    pub fn head_bytes(&self) -> usize {
        self.values.scales.end()
    }

    #[inline(always)]
    pub fn head(&self, page: View<u8>, head: usize) -> View<u8> {
        page.at(self.offset + head * self.head_bytes(), self.head_bytes())
    }
}

/// The pages of one group.
pub struct PageLayout {
    pub layers: Vec<LayerLayout>,
    pub bytes: usize,
}

impl PageLayout {
    pub fn new(group: &KvGroup, kv: KvType, lanes: usize) -> Self {
        let mut page = Self { layers: Vec::new(), bytes: 0 };
        for layer in &group.layers {
            let layer = LayerLayout::new(page.bytes, layer, kv, lanes);
            page.bytes += layer.heads * layer.head_bytes();
            page.layers.push(layer);
        }
        page
    }

    /// Calls `visit` with each stretch of a page's bytes that belongs to these cells, in an order
    /// that pairs them with those of any as many cells.
    #[inline(always)]
    pub fn stretches(&self, cells: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        if cells.len() == PAGE_CELLS {
            return visit(0..self.bytes);
        }
        for layer in &self.layers {
            for head in (0..layer.heads).map(|head| layer.offset + head * layer.head_bytes()) {
                for strip in
                    [layer.keys.numbers, layer.keys.scales, layer.values.numbers, layer.values.scales]
                {
                    let byte = |item: usize| head + strip.offset + item * strip.item_bytes;
                    if strip.abreast == 1 {
                        visit(byte(cells.start * strip.columns)..byte(cells.end * strip.columns));
                        continue;
                    }
                    for first in cells.clone().map(|cell| strip.first_item(cell)) {
                        for start in (0..strip.columns).map(|column| byte(first + column * strip.abreast)) {
                            // Lengths that the compiler knows make each copy one move.
                            if strip.item_bytes == 1 {
                                visit(start..start + 1)
                            } else {
                                visit(start..start + 2)
                            }
                        }
                    }
                }
            }
        }
    }
}
