//! Tests of the architectures, on the twins in the repository's `tests/twins`.

mod adapters;
mod controls;
mod cuts;
mod describing;
mod exports;
mod gpu;
mod heads;
mod layouts;
mod oracle;
mod real;
mod refusals;
mod sequence;
mod structure;
mod support;
mod twins;
