//! Tokenizers, streams and chat templates, through the public interface.

mod bad_files;
mod chat;
mod control_tokens;
mod public_templates;
mod stream;
mod support;
mod tokenizers;
mod vocabularies;
