//! Tests of the library through its public interface.

mod sampling;
mod system;
