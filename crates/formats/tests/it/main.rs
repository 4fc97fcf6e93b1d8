//! Tests of chaski-formats through its public interface.

mod damage;
mod fingerprint;
mod folder;
mod gguf;
mod hub;
mod metadata;
mod support;
mod tensor;
mod weight_types;
