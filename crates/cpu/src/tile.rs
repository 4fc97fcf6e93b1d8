//! The product of floats, for unquantised weights and for both halves of attention.
//!
//! Each result is one chain of multiply-adds in order of depth, whatever tile it falls in.

use std::slice;

use half::{bf16, f16};

use crate::memory::LINE;
use crate::simd::{Simd, math};

/// The most vectors in a row of a tile.
pub const TILE_VECTORS: usize = 4;
/// The most rows in a tile.
pub const TILE_ROWS: usize = 6;

/// A stored float that loads as f32.
pub trait Element: bytemuck::Pod + Sync {
    fn load<I: Simd>(simd: I, from: &[Self]) -> I::Float;

    #[inline(always)]
    fn mul_add<I: Simd>(simd: I, left: I::Float, loaded: I::Float, sum: I::Float) -> I::Float {
        simd.mul_add(left, loaded, sum)
    }
}

macro_rules! element {
    ($($type:ty: $load:ident),*) => {$(
        impl Element for $type {
            #[inline(always)]
            fn load<I: Simd>(simd: I, from: &[Self]) -> I::Float {
                simd.$load(from)
            }
        }
    )*};
}
element!(f32: load, f16: load_f16, bf16: load_bf16);

/// An 8-bit float, with four bits of exponent and three of mantissa.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct E4m3(i8);

impl Element for E4m3 {
    #[inline(always)]
    fn load<I: Simd>(simd: I, from: &[Self]) -> I::Float {
        let bytes = simd.load_i8(bytemuck::cast_slice(from));
        // Adding 1 changes the sign only of the two bytes that stand for NaN.
        let next = simd.add_int(simd.and(bytes, simd.splat_int(0x7f)), simd.splat_int(1));
        let (nan, sign) =
            (simd.shr_signed(simd.shl(next, 24), 31), simd.and(bytes, simd.splat_int(i32::MIN)));
        simd.with_bits(simd.or(simd.bits(math::e4m3_size(simd, bytes)), simd.or(sign, nan)))
    }
}

/// The sizes of a [`FloatProduct`], with strides counted in elements.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub depth: usize,
    pub vectors: usize,
    pub left_stride: usize,
    /// In `right`, from one depth to the next.
    pub depth_stride: usize,
    /// In `right`, from one vector to the next.
    pub vector_stride: usize,
    pub out_stride: usize,
    /// Whether to continue the sums in `out`.
    pub accumulate: bool,
    /// What will be read next. As many bytes as `right` has are prefetched from there.
    pub ahead: *const u8,
}

/// `out[r][v] (+)= Σ left[r][k] * right[k][v]`, for rows `r`, depths `k` and vectors `v`.
pub struct FloatProduct<'a, E> {
    pub shape: Shape,
    pub left: &'a [f32],
    pub right: &'a [E],
    pub out: &'a mut [f32],
}

impl<E: Element> FloatProduct<'_, E> {
    #[inline(never)]
    pub fn run<I: Simd>(mut self, simd: I) {
        let shape = self.shape;
        assert!(shape.rows > 0 && shape.depth > 0 && shape.vectors > 0);
        assert!((shape.rows - 1) * shape.left_stride + shape.depth <= self.left.len());
        let last = (shape.depth - 1) * shape.depth_stride + (shape.vectors - 1) * shape.vector_stride;
        assert!(last + I::LANES <= self.right.len());
        simd.enter(
            #[inline(always)]
            || {
                let widest = if I::REGISTERS >= 32 || shape.rows <= 2 { TILE_VECTORS } else { 2 };
                let mut vector = 0;
                while vector < shape.vectors {
                    vector += match widest.min(shape.vectors - vector) {
                        1 => self.strip::<I, 1>(simd, vector),
                        2 | 3 => self.strip::<I, 2>(simd, vector),
                        _ => self.strip::<I, TILE_VECTORS>(simd, vector),
                    };
                }
            },
        );
    }

    #[inline(always)]
    fn strip<I: Simd, const V: usize>(&mut self, simd: I, vector: usize) -> usize {
        let (shape, mut row) = (self.shape, 0);
        while row < shape.rows {
            row += match shape.rows - row {
                1 => self.tile::<I, 1, V>(simd, row, vector),
                2 => self.tile::<I, 2, V>(simd, row, vector),
                _ if V * TILE_ROWS >= I::REGISTERS => unreachable!("such tiles are narrower"),
                3 => self.tile::<I, 3, V>(simd, row, vector),
                4 | 7 | 8 => self.tile::<I, 4, V>(simd, row, vector),
                5 => self.tile::<I, 5, V>(simd, row, vector),
                _ => self.tile::<I, TILE_ROWS, V>(simd, row, vector),
            };
        }
        V
    }

    #[inline(always)]
    fn tile<I: Simd, const R: usize, const V: usize>(&mut self, simd: I, row: usize, vector: usize) -> usize {
        let shape = self.shape;
        let out = &mut self.out[row * shape.out_stride + vector * I::LANES..];
        let mut sums = [[simd.splat(0.0); V]; R];
        if shape.accumulate {
            for r in 0..R {
                let out = &out[r * shape.out_stride..][..V * I::LANES];
                for v in 0..V {
                    sums[r][v] = simd.load(&out[v * I::LANES..]);
                }
            }
        }
        let left = self.left[row * shape.left_stride..].as_ptr();
        let mut right = self.right[vector * shape.vector_stride..].as_ptr();
        let vector_bytes = I::LANES * size_of::<E>();
        let mut ahead = shape.ahead.wrapping_add(vector * shape.depth * vector_bytes);
        // Each tile of a strip asks for its share, which spreads the requests over the strip's time.
        let share = row * shape.depth / shape.rows..(row + R) * shape.depth / shape.rows;
        ahead = ahead.wrapping_add(share.start * V * vector_bytes);
        for k in 0..shape.depth {
            if k < share.len() {
                for line in 0..(V * vector_bytes).div_ceil(LINE) {
                    simd.prefetch(ahead.wrapping_add(line * LINE));
                }
            }
            let mut weights = [simd.splat(0.0); V];
            for v in 0..V {
                // SAFETY: `run` checked the last vector of the last depth.
                let from = unsafe { slice::from_raw_parts(right.add(v * shape.vector_stride), I::LANES) };
                weights[v] = E::load(simd, from);
            }
            for r in 0..R {
                // SAFETY: `run` checked the last depth of the last row.
                let factor = simd.splat(unsafe { *left.add(r * shape.left_stride + k) });
                for v in 0..V {
                    sums[r][v] = E::mul_add(simd, factor, weights[v], sums[r][v]);
                }
            }
            right = right.wrapping_add(shape.depth_stride);
            ahead = ahead.wrapping_add(V * vector_bytes);
        }
        for r in 0..R {
            let out = &mut out[r * shape.out_stride..][..V * I::LANES];
            for v in 0..V {
                simd.store(sums[r][v], &mut out[v * I::LANES..]);
            }
        }
        R
    }
}
