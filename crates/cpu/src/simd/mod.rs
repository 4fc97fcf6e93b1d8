//! The primitives that an instruction set supplies.
//!
//! Code that uses them must be inlined into [`Simd::enter`], so it is all `#[inline(always)]`,
//! closures included, and passes no vector through an iterator adapter.

/// Implements primitives that are each one expression of intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! primitives {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the instructions exist, and slicing checks each access.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod table;

use half::{bf16, f16};

#[cfg(target_arch = "aarch64")]
pub use self::neon::Neon;
pub use self::portable::Portable;
pub use self::table::{Halves, Table};
#[cfg(target_arch = "x86_64")]
pub use self::{avx2::Avx2, avx512::Avx512};

/// The most lanes that any instruction set has.
pub const MAX_LANES: usize = 16;

/// The range of the unsigned bytes that stand for a weight type's integers.
#[derive(Clone, Copy)]
pub struct Levels {
    /// The largest.
    pub max: u8,
    /// The one that stands for zero. It is 128 whenever `max` is above 127.
    pub center: u8,
}

/// Integer activations for one group of columns, four to a word, none of them -128.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub words: &'a [i32],
    /// What [`Simd::start`] gave for them.
    pub start: i32,
}

/// An instruction set. Holding one proves that the processor has it.
///
/// Loads and stores use the first `LANES` items of their slice, and panic if it is shorter.
pub trait Simd: Copy + Send + Sync {
    type Float: Copy;
    type Int: Copy;

    /// 32-bit lanes in a vector.
    const LANES: usize;
    /// Vector registers, which bound the size of a tile.
    const REGISTERS: usize;
    /// Whether [`Self::dot_bytes`] is one instruction and exact for all bytes.
    const FULL_BYTES: bool;
    /// Whether [`Self::two_dots`] is faster than two of [`Self::dot`].
    const MULTIPLIES_TWO_ROWS: bool = false;

    /// Runs `body` with the instructions enabled.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;
    /// Starts loading a line into the outer caches, which can wait for more lines than L1. Any address will do.
    fn prefetch(self, address: *const u8);

    fn splat(self, value: f32) -> Self::Float;
    fn load(self, from: &[f32]) -> Self::Float;
    fn load_f16(self, from: &[f16]) -> Self::Float;
    fn load_bf16(self, from: &[bf16]) -> Self::Float;
    fn store(self, value: Self::Float, to: &mut [f32]);
    fn store_f16(self, value: Self::Float, to: &mut [f16]);
    fn add(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn sub(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn mul(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn div(self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
    /// A NaN in `b` is kept.
    fn max(self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// A NaN in `b` is kept.
    fn min(self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// The sum of the lanes, in a fixed order.
    fn sum(self, a: Self::Float) -> f32;
    fn largest(self, a: Self::Float) -> f32;
    /// The nearest integers, ties to even.
    fn round(self, a: Self::Float) -> Self::Int;
    fn to_float(self, a: Self::Int) -> Self::Float;
    fn bits(self, a: Self::Float) -> Self::Int;
    fn with_bits(self, a: Self::Int) -> Self::Float;

    fn splat_int(self, value: i32) -> Self::Int;
    fn load_int(self, from: &[i32]) -> Self::Int;
    fn load_i8(self, from: &[i8]) -> Self::Int;
    fn store_int(self, value: Self::Int, to: &mut [i32]);
    /// Saturates.
    fn store_i8(self, value: Self::Int, to: &mut [i8]);
    fn add_int(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn sub_int(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn mul_int(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn max_int(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn and(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn or(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn shl(self, a: Self::Int, count: u32) -> Self::Int;
    fn shr(self, a: Self::Int, count: u32) -> Self::Int;
    fn shr_signed(self, a: Self::Int, count: u32) -> Self::Int;
    /// Adds byte to byte, wrapping.
    fn add_bytes(self, a: Self::Int, b: Self::Int) -> Self::Int;
    /// Adds to each lane of `sum` the four products of its unsigned and signed bytes. Without
    /// [`Self::FULL_BYTES`], the unsigned ones must be below 128.
    fn dot_bytes(self, sum: Self::Int, unsigned: Self::Int, signed: Self::Int) -> Self::Int;
    /// Adds to each lane of `sum` the two products of its signed 16-bit halves.
    fn dot_halves(self, sum: Self::Int, a: Self::Int, b: Self::Int) -> Self::Int;

    /// Replaces each byte, which is below 16, with that entry of `table`.
    fn look_up_bytes(self, table: &[u8; 16], indexes: Self::Int) -> Self::Int;

    /// Replaces each 16-bit half with that entry of `table`.
    #[inline(always)]
    fn look_up_halves(self, table: &Table, indexes: &mut Halves<Self>) {
        table.look_up_one_by_one(self, indexes);
    }

    /// Adds to each lane of `sum` the two products of its bf16 halves.
    ///
    /// # Safety
    /// The processor has such an instruction, as [`Isa::rounds_to_bf16`](crate::Isa::rounds_to_bf16) says.
    unsafe fn dot_bf16(self, _sum: Self::Float, _a: Self::Float, _b: Self::Float) -> Self::Float {
        unreachable!("this instruction set does not multiply bf16")
    }

    /// What [`Self::dot`] starts from so as to centre the weights at no cost.
    #[inline(always)]
    fn start(self, levels: Levels, activations: &[i8]) -> i32 {
        -i32::from(levels.center) * byte_sum(activations)
    }

    /// For each lane, the exact sum of `(weight - center) * activation` over a group.
    #[inline(always)]
    fn dot(self, _levels: Levels, weights: &[Self::Int], group: Group) -> Self::Int {
        dot_by_bytes(self, weights, group)
    }

    /// [`Self::dot`] for two rows of activations.
    #[inline(always)]
    fn two_dots(self, levels: Levels, weights: &[Self::Int], groups: [Group; 2]) -> [Self::Int; 2] {
        [self.dot(levels, weights, groups[0]), self.dot(levels, weights, groups[1])]
    }

    /// [`Self::dot`] times `scale`, which fits in 16 bits.
    #[inline(always)]
    fn scaled_dot(self, levels: Levels, weights: &[Self::Int], group: Group, scale: Self::Int) -> Self::Int {
        self.mul_int(self.dot(levels, weights, group), scale)
    }

    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }
}

#[inline(always)]
pub fn byte_sum(bytes: &[i8]) -> i32 {
    // Unsigned bytes have a summing instruction of their own.
    let raised: u32 = bytes.iter().map(|&byte| u32::from(byte as u8 ^ 128)).sum();
    raised as i32 - 128 * bytes.len() as i32
}

#[inline(always)]
fn dot_by_bytes<I: Simd>(simd: I, weights: &[I::Int], group: Group) -> I::Int {
    let mut sum = simd.splat_int(group.start);
    for word in 0..weights.len() {
        sum = simd.dot_bytes(sum, weights[word], simd.splat_int(group.words[word]));
    }
    sum
}

/// A word with `byte` in each of its places.
pub const fn each_byte(byte: u8) -> i32 {
    i32::from_ne_bytes([byte; 4])
}
