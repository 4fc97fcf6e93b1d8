//! Chaski's C interface. `include/chaski.h` is generated from it, and starts with its rules.
#![allow(unsafe_code, reason = "it is called from C")]
#![allow(
    unsafe_op_in_unsafe_fn,
    clippy::missing_safety_doc,
    reason = "every function has one contract, the header's rule for pointers, and passes it on to `args`"
)]
#![allow(non_camel_case_types, reason = "C's constants are named in capitals")]

mod adapter;
mod args;
mod context;
mod embed;
mod engine;
mod gpu;
mod log;
mod model;
mod options;
mod reply;
mod sampler;
mod state;
mod status;
mod system;
mod tokens;

#[cfg(test)]
mod tests;
