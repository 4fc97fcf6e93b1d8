//! The CPU back end.
//!
//! An instruction set supplies primitives (`simd`), a weight type names a packed layout
//! (`matrix`), and each kernel is written once over both. Vector lanes always run across outputs,
//! and a sum is never split by thread or batch, so a row's result has the same bits in any step.

#![allow(unsafe_code, reason = "vector instructions, and buffers that threads fill together")]
#![allow(clippy::needless_range_loop, reason = "counted loops are what the compiler unrolls into registers")]

mod attention;
mod backend;
mod blocks;
mod footprint;
mod isa;
mod limits;
mod low_rank;
mod matrix;
mod memory;
mod model;
mod pool;
mod run;
mod schedule;
mod simd;
mod tile;
pub mod toolkit;

pub use backend::CpuBackend;
pub use footprint::Footprint;
pub use isa::{Isa, IsaError};
pub use limits::Limits;
pub use model::{CpuModel, LoadError, LoadOptions, Packing};
pub use pool::Pool;
