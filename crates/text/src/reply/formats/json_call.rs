//! A call that is one JSON object, as several formats have: `{"name": "f", "arguments": {"a": 1}}`.

use serde_json::{Value, json};

use crate::chat::python_json;
use crate::constraint::quote;
use crate::reply::lark::Lark;
use crate::reply::reader::{Malformed, Reader, Step};
use crate::reply::{Tool, literal};
use crate::{Result, ToolCall};

/// Reads such an object, with its keys in any order, if `accepts` its name.
pub(super) async fn read(reader: &mut Reader, accepts: impl Fn(&str) -> bool) -> Step {
    reader.expect("{").await?;
    let (mut name, mut has_arguments, mut index) = (None, false, 0);
    while !(name.is_some() && has_arguments) && literal::has_item(reader, index, "}").await? {
        match literal::key(reader).await?.as_str() {
            "name" => {
                name =
                    Some(Some(literal::string(reader).await?).filter(|name| accepts(name)).ok_or(Malformed)?)
            }
            "arguments" | "parameters" if !has_arguments => {
                name.iter().for_each(|name| reader.start_call(name.clone()));
                literal::arguments(reader).await?;
                has_arguments = true;
            }
            "id" | "type" => drop(literal::string(reader).await?),
            _ => return Err(Malformed),
        }
        index += 1;
    }
    if !reader.output.in_call {
        reader.start_call(name.ok_or(Malformed)?);
    }
    if !has_arguments {
        reader.arguments("{}");
        reader.end_call();
        return Ok(());
    }
    reader.end_call();
    while reader.eat(",").await {
        literal::key(reader).await?;
        literal::aside(reader).await?;
    }
    reader.close("}").await;
    Ok(())
}

/// Reads a JSON list of such objects.
pub(super) async fn read_list(reader: &mut Reader) -> Step {
    reader.expect("[").await?;
    read(reader, |_| true).await?;
    while reader.eat(",").await {
        read(reader, |_| true).await?;
    }
    reader.close("]").await;
    Ok(())
}

/// The grammar of such an object after its opening brace, with the arguments under `key`.
pub(super) fn grammar(lark: &mut Lark, tool: &Tool, key: &str) -> Result<String> {
    let head = format!("\"name\": {}, \"{key}\": ", Value::from(tool.name.as_str()));
    Ok(format!("{} {} \"}}\"", quote(&head), lark.json(&tool.schema)?))
}

pub(super) fn list_grammar(lark: &mut Lark, tools: &[Tool]) -> Result<String> {
    Ok(format!(
        "\"[{{\" {} \"]\"",
        lark.calls(tools, Some(", {"), |lark, tool| grammar(lark, tool, "arguments"))?
    ))
}

pub(super) fn to_json(call: &ToolCall) -> Value {
    json!({"name": call.name, "arguments": call.arguments})
}

pub(super) fn write(call: &ToolCall) -> String {
    python_json(&to_json(call))
}
