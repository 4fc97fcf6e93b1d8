//! Hermes and Qwen up to 3, and what models without a format are taught:
//! `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>`.

use super::{Format, json_call, read_marked};
use crate::reply::lark::Lark;
use crate::reply::reader::{Reader, Step, Task};
use crate::reply::{Syntax, Tool};
use crate::{Result, ToolCall};

#[derive(Debug)]
pub(crate) struct Hermes;

impl Format for Hermes {
    fn opener(&self) -> &'static str {
        "<tool_call>"
    }

    fn markers(&self) -> &'static [&'static str] {
        &["</tool_call>"]
    }

    fn read_reply<'a>(&'a self, reader: &'a mut Reader, syntax: &'a Syntax) -> Task<'a, ()> {
        read_marked(reader, syntax, |reader, _| Box::pin(read_calls(reader)))
    }

    fn calls_grammar(&self, lark: &mut Lark, tools: &[Tool]) -> Result<String> {
        lark.calls(tools, Some("\n<tool_call>"), |lark, tool| {
            let call = json_call::grammar(lark, tool, "arguments")?;
            Ok(format!("\"\\n{{\" {call} {}", lark.markup("\n</tool_call>")))
        })
    }

    fn write(&self, calls: &[ToolCall]) -> Option<String> {
        let write = |call| format!("<tool_call>\n{}\n</tool_call>", json_call::write(call));
        Some(calls.iter().map(write).collect::<Vec<_>>().join("\n"))
    }
}

async fn read_calls(reader: &mut Reader) -> Step {
    json_call::read(reader, |_| true).await?;
    reader.close("</tool_call>").await;
    Ok(())
}
