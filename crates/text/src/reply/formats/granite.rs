//! Granite 3: `<|tool_call|>[{"name": "f", "arguments": {"a": 1}}]`.

use super::{Format, json_call, read_marked};
use crate::chat::python_json;
use crate::reply::lark::Lark;
use crate::reply::reader::{Reader, Task};
use crate::reply::{Syntax, Tool};
use crate::{Result, ToolCall};

#[derive(Debug)]
pub(super) struct Granite;

impl Format for Granite {
    fn opener(&self) -> &'static str {
        "<|tool_call|>"
    }

    fn markers(&self) -> &'static [&'static str] {
        &[]
    }

    fn read_reply<'a>(&'a self, reader: &'a mut Reader, syntax: &'a Syntax) -> Task<'a, ()> {
        read_marked(reader, syntax, |reader, _| Box::pin(json_call::read_list(reader)))
    }

    fn calls_grammar(&self, lark: &mut Lark, tools: &[Tool]) -> Result<String> {
        json_call::list_grammar(lark, tools)
    }

    fn write(&self, calls: &[ToolCall]) -> Option<String> {
        Some(format!("{}{}", self.opener(), python_json(&calls.iter().map(json_call::to_json).collect())))
    }
}
