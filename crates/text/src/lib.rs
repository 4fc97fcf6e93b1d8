//! Tokenizers and chat templates for Chaski.
