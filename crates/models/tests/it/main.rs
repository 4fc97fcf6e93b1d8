//! Tests of the architectures, on the twins in the repository's `tests/twins`.

mod controls;
mod describing;
mod layouts;
mod oracle;
mod refusals;
mod structure;
mod support;
mod twins;
