//! Panels of unquantised weights: for each column, its weight in each row.

use std::marker::PhantomData;

use super::{Batch, Columns, Layout};
use crate::Isa;
use crate::isa::with_simd;
use crate::memory::PREFETCH_DISTANCE;
use crate::simd::{MAX_LANES, Simd};
use crate::tile::{Element, FloatProduct, Shape, TILE_ROWS, TILE_VECTORS};

/// Keeps rows whose length is a power of two out of each other's cache sets.
const ROW_PADDING: usize = 16;
/// Columns that are transposed together, so that their part of the panel stays in cache.
const PACKED_AT_ONCE: usize = 64;
/// Columns that are multiplied together, so that their weights and inputs stay in the L2 cache.
const MULTIPLIED_AT_ONCE: usize = 1024;

pub struct Floats<E>(PhantomData<E>);

impl<E> Floats<E> {
    pub const LAYOUT: Self = Self(PhantomData);
}

impl<E: Element> Layout for Floats<E> {
    fn panel_rows(&self, isa: Isa) -> usize {
        TILE_VECTORS * isa.lanes()
    }

    fn row_bytes(&self, columns: usize) -> usize {
        columns * size_of::<E>()
    }

    fn operand_words(&self, columns: usize) -> usize {
        columns + ROW_PADDING
    }

    fn pack(&self, isa: Isa, stored: &[u8], columns: usize, panel: &mut [u8]) {
        with_simd!(isa, |simd| transpose::<E>(stored, columns, TILE_VECTORS * simd.lanes(), panel));
    }

    fn read_row(&self, isa: Isa, panel: &[u8], row: usize, weights: &mut [f32]) {
        with_simd!(isa, |simd| read_row::<_, E>(simd, bytemuck::cast_slice(panel), row, weights));
    }

    unsafe fn prepare(&self, _: Isa, input: &[f32], columns: Columns, batch: Batch, row: usize) {
        let words = batch.words.at(row * self.operand_words(columns.of) + columns.first, input.len());
        // SAFETY: these words belong to this part of this row alone.
        unsafe { words.get_mut() }.copy_from_slice(bytemuck::cast_slice(input));
    }

    fn multiply(&self, isa: Isa, panel: &[u8], batch: &[i32], results: &mut [f32], _: &mut [i32]) {
        let panel_rows = self.panel_rows(isa);
        let depth = panel.len() / size_of::<E>() / panel_rows;
        let (left, weights): (&[f32], &[E]) = (bytemuck::cast_slice(batch), bytemuck::cast_slice(panel));
        let rows = results.len() / panel_rows;
        for (index, right) in weights.chunks(MULTIPLIED_AT_ONCE * panel_rows).enumerate() {
            let distance = if rows <= TILE_ROWS { PREFETCH_DISTANCE } else { size_of_val(right) };
            let shape = Shape {
                rows,
                depth: right.len() / panel_rows,
                vectors: TILE_VECTORS,
                left_stride: self.operand_words(depth),
                depth_stride: panel_rows,
                vector_stride: panel_rows / TILE_VECTORS,
                out_stride: panel_rows,
                accumulate: index > 0,
                ahead: right.as_ptr().cast::<u8>().wrapping_add(distance),
            };
            let left = &left[index * MULTIPLIED_AT_ONCE..];
            with_simd!(isa, |simd| FloatProduct { shape, left, right, out: results }.run(simd));
        }
    }
}

#[inline(always)]
fn transpose<E: Element>(stored: &[u8], columns: usize, panel_rows: usize, panel: &mut [u8]) {
    let size = size_of::<E>();
    let pieces = bytemuck::cast_slice_mut::<u8, E>(panel).chunks_mut(PACKED_AT_ONCE * panel_rows);
    for (index, piece) in pieces.enumerate() {
        for (row, stored) in (0..panel_rows).zip(stored.chunks_exact(columns * size)) {
            let weights = stored[index * PACKED_AT_ONCE * size..].chunks_exact(size);
            for (column, weight) in piece.chunks_exact_mut(panel_rows).zip(weights) {
                column[row] = bytemuck::pod_read_unaligned(weight);
            }
        }
    }
}

#[inline(always)]
fn read_row<I: Simd, E: Element>(simd: I, panel: &[E], row: usize, weights: &mut [f32]) {
    let panel_rows = TILE_VECTORS * I::LANES;
    for (weights, columns) in weights.chunks_mut(I::LANES).zip(panel.chunks(I::LANES * panel_rows)) {
        let (mut gathered, mut widened) = ([E::zeroed(); MAX_LANES], [0.0; MAX_LANES]);
        for (weight, column) in gathered.iter_mut().zip(columns.chunks_exact(panel_rows)) {
            *weight = column[row];
        }
        simd.store(E::load(simd, &gathered), &mut widened);
        weights.copy_from_slice(&widened[..weights.len()]);
    }
}
