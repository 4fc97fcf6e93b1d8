//! Tokenizers, chat templates, constraints and reply parsers for Chaski.
//!
//! ```no_run
//! use chaski_text::{Chat, ChatTemplate, Message, Tokenizer};
//!
//! let files = chaski_formats::ModelFiles::open("model.gguf")?;
//! let tokenizer = Tokenizer::load(&files)?;
//! let template = ChatTemplate::load(&files)?.ok_or("not a chat model")?;
//! let prompt = template.encode(&tokenizer, &Chat::new([Message::user("Hello")]))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chat;
mod constraint;
mod error;
mod prepare;
mod reply;
mod special_tokens;
mod stream;
mod tokenizer;

pub use chat::{Chat, ChatTemplate, Ending, Message, Role, ToolCall};
pub use constraint::{Constraint, Grammar, TokenMask};
pub use error::{Error, Result};
pub use prepare::{Prepared, ReplyOptions, ToolChoice};
pub use reply::{ReasoningBudget, Reply, ReplyCall, ReplyEvent, ReplyParser};
pub use special_tokens::SpecialTokens;
pub use stream::{Chunk, TextStream};
pub use tokenizer::{Encode, FillInMiddle, Pair, Tokenizer, export_tokenizer};
