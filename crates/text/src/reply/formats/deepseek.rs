//! DeepSeek: `<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"a": 1}<｜tool▁call▁end｜><｜tool▁calls▁end｜>`.

use super::{Format, read_marked};
use crate::chat::python_json;
use crate::constraint::quote;
use crate::reply::lark::Lark;
use crate::reply::reader::{Reader, Step, Task};
use crate::reply::{Syntax, Tool, literal};
use crate::{Result, ToolCall};

const BEGIN: &str = "<｜tool▁call▁begin｜>";
const SEPARATOR: &str = "<｜tool▁sep｜>";
const END: &str = "<｜tool▁call▁end｜>";
const END_ALL: &str = "<｜tool▁calls▁end｜>";

#[derive(Debug)]
pub(super) enum DeepSeek {
    /// From V3.1 on.
    Plain,
    /// V3 and R1 write `function<｜tool▁sep｜>f`, then the arguments as a block of Markdown code.
    Fenced,
}

impl DeepSeek {
    /// The markup before a call's name, before its arguments, after them, and between calls.
    fn markup(&self) -> [String; 4] {
        match self {
            Self::Plain => [BEGIN, SEPARATOR, END, ""].map(String::from),
            Self::Fenced => [
                format!("{BEGIN}function{SEPARATOR}"),
                "\n```json\n".into(),
                format!("\n```{END}"),
                "\n".into(),
            ],
        }
    }
}

impl Format for DeepSeek {
    fn opener(&self) -> &'static str {
        "<｜tool▁calls▁begin｜>"
    }

    fn markers(&self) -> &'static [&'static str] {
        &[BEGIN, SEPARATOR, END, END_ALL]
    }

    fn read_reply<'a>(&'a self, reader: &'a mut Reader, syntax: &'a Syntax) -> Task<'a, ()> {
        read_marked(reader, syntax, |reader, _| Box::pin(read_calls(reader)))
    }

    fn calls_grammar(&self, lark: &mut Lark, tools: &[Tool]) -> Result<String> {
        let [head, middle, tail, between] = self.markup();
        let [head, middle, tail] = [head, middle, tail].map(|markup| lark.markup(&markup));
        let calls = lark.calls(tools, Some(&between), |lark, tool| {
            Ok(format!("{head} {} {middle} {} {tail}", quote(&tool.name), lark.json(&tool.schema)?))
        })?;
        Ok(format!("{calls} {}", lark.markup(END_ALL)))
    }

    fn write(&self, calls: &[ToolCall]) -> Option<String> {
        let [head, middle, tail, between] = self.markup();
        let write =
            |call: &ToolCall| format!("{head}{}{middle}{}{tail}", call.name, python_json(&call.arguments));
        Some(format!(
            "{}{}{END_ALL}",
            self.opener(),
            calls.iter().map(write).collect::<Vec<_>>().join(&between)
        ))
    }
}

async fn read_calls(reader: &mut Reader) -> Step {
    reader.expect(BEGIN).await?;
    loop {
        let mut name = reader.name().await?;
        reader.expect(SEPARATOR).await?;
        reader.skip_space().await;
        let fenced = !reader.sees("{").await && name == "function";
        if fenced {
            name = reader.name().await?;
            reader.expect("```json").await?;
        }
        reader.start_call(name);
        literal::arguments(reader).await?;
        reader.end_call();
        reader.close("```").await;
        reader.close(END).await;
        if !reader.eat(BEGIN).await {
            reader.close(END_ALL).await;
            return Ok(());
        }
    }
}
