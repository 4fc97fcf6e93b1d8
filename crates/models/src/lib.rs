//! The model architectures that Chaski runs.
