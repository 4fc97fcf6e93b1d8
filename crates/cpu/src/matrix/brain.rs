//! Panels of BF16 weights, which some processors multiply two columns at a time.

use half::bf16;

use super::float::Floats;
use super::{Batch, Columns, Layout};
use crate::Isa;
use crate::isa::with_simd;
use crate::simd::Simd;
use crate::tile::Element;

/// Two neighbouring columns, which pass through the float product as if they were one f32.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct Pair(f32);

impl Element for Pair {
    #[inline(always)]
    fn load<I: Simd>(simd: I, from: &[Self]) -> I::Float {
        simd.load(bytemuck::cast_slice(from))
    }

    #[inline(always)]
    fn mul_add<I: Simd>(simd: I, left: I::Float, loaded: I::Float, sum: I::Float) -> I::Float {
        // SAFETY: `Brain::multiply` uses pairs only after `in_pairs`.
        unsafe { simd.dot_bf16(sum, left, loaded) }
    }
}

const SINGLES: Floats<bf16> = Floats::LAYOUT;
const PAIRS: Floats<Pair> = Floats::LAYOUT;

fn in_pairs(isa: Isa, columns: usize) -> bool {
    isa.rounds_to_bf16() && columns.is_multiple_of(2)
}

pub struct Brain;

impl Layout for Brain {
    fn panel_rows(&self, isa: Isa) -> usize {
        SINGLES.panel_rows(isa)
    }

    fn row_bytes(&self, columns: usize) -> usize {
        SINGLES.row_bytes(columns)
    }

    fn operand_words(&self, columns: usize) -> usize {
        SINGLES.operand_words(columns)
    }

    fn pack(&self, isa: Isa, stored: &[u8], columns: usize, panel: &mut [u8]) {
        if in_pairs(isa, columns) {
            PAIRS.pack(isa, stored, columns / 2, panel);
        } else {
            SINGLES.pack(isa, stored, columns, panel);
        }
    }

    fn read_row(&self, isa: Isa, panel: &[u8], row: usize, weights: &mut [f32]) {
        if !in_pairs(isa, weights.len()) {
            return SINGLES.read_row(isa, panel, row, weights);
        }
        let pairs = bytemuck::cast_slice::<u8, [bf16; 2]>(panel)[row..].iter().step_by(self.panel_rows(isa));
        for (weights, pair) in weights.as_chunks_mut().0.iter_mut().zip(pairs) {
            *weights = pair.map(bf16::to_f32);
        }
    }

    unsafe fn prepare(&self, isa: Isa, input: &[f32], columns: Columns, batch: Batch, row: usize) {
        if !in_pairs(isa, columns.of) {
            // SAFETY: the caller's promise.
            return unsafe { SINGLES.prepare(isa, input, columns, batch, row) };
        }
        let words =
            batch.words.at(row * PAIRS.operand_words(columns.of / 2) + columns.first / 2, input.len() / 2);
        // SAFETY: these words belong to this part of this row alone.
        let rounded = bytemuck::cast_slice_mut(unsafe { words.get_mut() });
        with_simd!(isa, |_simd| for (rounded, &number) in rounded.iter_mut().zip(input) {
            *rounded = bf16::from_f32(number);
        });
    }

    fn multiply(&self, isa: Isa, panel: &[u8], batch: &[i32], results: &mut [f32], spare: &mut [i32]) {
        if in_pairs(isa, panel.len() / size_of::<bf16>() / self.panel_rows(isa)) {
            PAIRS.multiply(isa, panel, batch, results, spare);
        } else {
            SINGLES.multiply(isa, panel, batch, results, spare);
        }
    }
}
