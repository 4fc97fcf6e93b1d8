//! The op suite, on every instruction set that the machine has.

#[path = "../../../../tests/ops/mod.rs"]
mod ops;
mod subject;
