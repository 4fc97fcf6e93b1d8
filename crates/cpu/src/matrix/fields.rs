//! Addressing within one block of a quantised panel.
//!
//! A row's block is a list of fields, each of 1, 2 or 4 bytes at some offset. The panel stores each
//! field for all of its rows before the next field, so one load fetches it for a vector of rows.

use std::slice;

use crate::simd::Simd;

/// The most vectors of rows in a quantised panel.
pub const MAX_VECTORS: usize = 2;

/// Vectors of rows in a panel. Each takes eight registers for a step's weights.
pub const fn panel_vectors<I: Simd>() -> usize {
    if I::REGISTERS >= 32 { MAX_VECTORS } else { 1 }
}

pub const fn panel_rows<I: Simd>() -> usize {
    panel_vectors::<I>() * I::LANES
}

/// Writes the fields of one row.
pub struct RowFields<'a> {
    pub block: &'a mut [u8],
    pub panel_rows: usize,
    pub row: usize,
}

impl RowFields<'_> {
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, offset: usize, field: [u8; N]) {
        self.block[offset * self.panel_rows..][..N * self.panel_rows].as_chunks_mut().0[self.row] = field;
    }
}

/// Loads the fields of one vector of rows.
#[derive(Clone, Copy)]
pub struct VectorFields<'a, I> {
    pub simd: I,
    block: &'a [u8],
    vector: usize,
}

impl<'a, I: Simd> VectorFields<'a, I> {
    /// # Safety
    /// `block` is aligned for words.
    #[inline(always)]
    pub unsafe fn new(simd: I, block: &'a [u8], vector: usize) -> Self {
        Self { simd, block, vector }
    }

    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: usize) -> &'a [T] {
        let len = I::LANES * size_of::<T>();
        let bytes = &self.block[offset * panel_rows::<I>() + self.vector * len..][..len];
        // SAFETY: the block is aligned, and both terms of the index are multiples of four.
        unsafe { slice::from_raw_parts(bytes.as_ptr().cast(), I::LANES) }
    }

    #[inline(always)]
    pub fn word(self, offset: usize) -> I::Int {
        self.simd.load_int(self.field(offset))
    }

    #[inline(always)]
    pub fn byte(self, offset: usize) -> I::Int {
        self.simd.load_i8(self.field(offset))
    }

    #[inline(always)]
    pub fn half(self, offset: usize) -> I::Float {
        self.simd.load_f16(self.field(offset))
    }
}
