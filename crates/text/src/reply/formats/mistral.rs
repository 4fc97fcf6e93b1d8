//! Mistral: `[TOOL_CALLS]f[ARGS]{"a": 1}`, or in older models `[TOOL_CALLS]` and a JSON list.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{Format, Tags, json_call, read_marked};
use crate::Result;
use crate::constraint::quote;
use crate::reply::lark::Lark;
use crate::reply::reader::{Reader, Step, Task};
use crate::reply::{Syntax, Tool, literal};

pub(super) const THINK: Tags = Tags { open: "[THINK]", close: "[/THINK]" };
const ID_LENGTH: usize = 9;

#[derive(Debug)]
pub(super) enum Mistral {
    List,
    Named,
    /// With `[CALL_ID]` and an id after the name.
    WithIds,
}

impl Format for Mistral {
    fn opener(&self) -> &'static str {
        "[TOOL_CALLS]"
    }

    fn markers(&self) -> &'static [&'static str] {
        &["[CALL_ID]", "[ARGS]"]
    }

    fn read_reply<'a>(&'a self, reader: &'a mut Reader, syntax: &'a Syntax) -> Task<'a, ()> {
        read_marked(reader, syntax, |reader, _| Box::pin(read_calls(reader)))
    }

    fn calls_grammar(&self, lark: &mut Lark, tools: &[Tool]) -> Result<String> {
        let id = match self {
            Self::List => return Ok(format!("\" \"? {}", json_call::list_grammar(lark, tools)?)),
            Self::Named => String::new(),
            Self::WithIds => format!("{} /[a-zA-Z0-9]{{{ID_LENGTH}}}/", lark.markup("[CALL_ID]")),
        };
        lark.calls(tools, Some(self.opener()), |lark, tool| {
            Ok(format!("{} {id} {} {}", quote(&tool.name), lark.markup("[ARGS]"), lark.json(&tool.schema)?))
        })
    }

    /// Templates refuse any id but nine letters or digits.
    fn call_id(&self, id: &str) -> String {
        if id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return id.to_owned();
        }
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(id);
        format!("{hash:016x}")[..ID_LENGTH].to_owned()
    }
}

async fn read_calls(reader: &mut Reader) -> Step {
    reader.skip_space().await;
    if reader.sees("[").await {
        return json_call::read_list(reader).await;
    }
    let name = reader.name().await?;
    if reader.eat("[CALL_ID]").await {
        reader.name().await?;
    }
    if !reader.sees("{").await {
        reader.expect("[ARGS]").await?;
    }
    reader.start_call(name);
    literal::arguments(reader).await?;
    reader.end_call();
    Ok(())
}
