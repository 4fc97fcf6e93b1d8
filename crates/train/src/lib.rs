//! Fine-tuning: a backward pass over a model's own program, optimisers and data sets.
//!
//! A [`Network`] is a model with some parameters that can learn, and a [`Trainer`] takes it through
//! a [`Dataset`]. On one machine the result has the same bits whatever the number of threads, the
//! memory allowed for activations, or the checkpoints that it was resumed from.

mod batch;
mod checkpoint;
mod curve;
mod data;
mod error;
mod frozen;
mod graph;
mod network;
mod ops;
mod optimizer;
mod parameters;
mod selection;
mod sheet;
mod tape;
mod trainer;
mod vector;
mod weights;

pub use data::{DataReader, Dataset, Example};
pub use error::{Error, Result};
pub use graph::check_trainable;
pub use network::{Method, Network, NetworkOptions, TensorFilter};
pub use optimizer::{Decay, Optimizer, Settings};
pub use parameters::Parameter;
pub use tape::Score;
pub use trainer::{Event, History, Point, Trainer};

/// A random number that depends on nothing but its arguments, so that no generator needs saving.
fn noise(seed: u64, purpose: &str, index: usize) -> u64 {
    use xxhash_rust::xxh3::xxh3_64_with_seed as hash;
    hash(&(index as u64).to_le_bytes(), hash(purpose.as_bytes(), seed))
}
