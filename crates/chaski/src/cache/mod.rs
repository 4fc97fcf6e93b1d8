//! The paged cache's bookkeeping. It decides the fate of blocks and never looks inside one.
//!
//! A [`Sequence`] is a table of reference-counted blocks, so a fork copies no keys, and a write to
//! a shared page copies only the cells in use. Everything else is built on that: a sample of a
//! shared prompt, a snapshot and an entry of [`Prefixes`] are all forks.

mod blocks;
mod edit;
mod guesses;
mod pieces;
mod prefixes;
mod sequence;
mod size;

pub(crate) use blocks::{Blocks, Full, Hold, Store};
pub(crate) use pieces::Piece;
pub(crate) use prefixes::{Prefixes, Scope, shared_len};
pub(crate) use sequence::{Extension, Sequence};
pub use size::Workload;
