//! The op suite: every kernel against the f32 reference, and against itself in other batches.
//!
//! Each back end's tests include it, and supply a module `subject` with the `Variant`s that it runs in.

mod adapters;
mod attention;
mod blocks;
mod exactness;
pub mod networks;
mod products;
mod rows;
pub mod support;
