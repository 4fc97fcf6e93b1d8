//! Tokenizers, templates, constraints and replies, through the public interface.

mod bad_files;
mod chat;
mod constraints;
mod control_tokens;
mod formats;
mod gbnf;
mod histories;
mod public_templates;
mod replies;
mod stream;
mod support;
mod tokenizers;
mod tool_grammars;
mod vocabularies;
