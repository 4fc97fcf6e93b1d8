//! Tokenizers, streams and chat templates, through the public interface.

mod support;
mod vocabularies;
