//! Tests of the library through its public interface.

mod adapters;
mod answers;
mod context;
mod disk;
mod embedding;
mod exactness;
mod generation;
mod gpu;
mod heads;
mod model;
mod options;
mod reuse;
mod sampling;
mod serving;
mod speculation;
mod state;
mod support;
mod system;
mod workers;
