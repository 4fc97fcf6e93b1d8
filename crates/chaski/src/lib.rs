//! Runs GGUF language models on your own machine.

pub mod sampling;
pub mod system;

pub use sampling::{Sampler, Sampling};
