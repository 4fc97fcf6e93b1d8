//! The crate's tests, as one binary.

mod checkpoints;
mod data;
mod gradients;
mod runs;
mod support;
