//! Arguments that stand between tags without quotes, so that only the schema tells `7` from `"7"`.

use serde_json::Value;

use super::literal;
use super::reader::{Reader, Step};
use super::tool::{Tool, has_only, listed_values, type_names};

/// Counting a bare string's characters makes new lexer states at each token, so longer limits are
/// kept only for a strict tool.
const LONGEST_COUNTED: u64 = 4096;

/// Values that a grammar can have written without quotes.
pub(super) enum Bare<'a> {
    Null,
    Exact(&'a str),
    /// Any text with this many characters.
    Length(u64, Option<u64>),
}

/// The schemas of which a value must fit one.
fn options<'a>(tool: &'a Tool, schema: &'a Value) -> Vec<&'a Value> {
    let schema = tool.resolve(schema);
    match schema["anyOf"].as_array().filter(|_| has_only(schema, &["anyOf"])) {
        Some(options) => options.iter().map(|option| tool.resolve(option)).collect(),
        None => vec![schema],
    }
}

/// The values of a schema of plain strings. Those of other schemas are written as JSON.
pub(super) fn values<'a>(tool: &'a Tool, schema: &'a Value) -> Option<Vec<Bare<'a>>> {
    let mut values = Vec::new();
    for option in options(tool, schema) {
        let types = type_names(option);
        let allows = |name| types.is_empty() || types.contains(&name);
        if let Some(listed) = listed_values(option).filter(|_| has_only(option, &["type", "enum", "const"])) {
            for value in listed {
                match value {
                    Value::String(text) => values.extend(allows("string").then_some(Bare::Exact(text))),
                    Value::Null => values.extend(allows("null").then_some(Bare::Null)),
                    _ => return None,
                }
            }
        } else if has_only(option, &["type", "minLength", "maxLength"])
            && types.iter().all(|name| ["string", "null"].contains(name))
        {
            let max = option["maxLength"].as_u64().filter(|&max| tool.strict || max <= LONGEST_COUNTED);
            let length = Bare::Length(option["minLength"].as_u64().unwrap_or(0), max);
            values.extend(allows("string").then_some(length));
            values.extend(types.contains(&"null").then_some(Bare::Null));
        } else {
            return None;
        }
    }
    (!values.is_empty()).then_some(values)
}

/// The type of a value's JSON, with every number as an integer.
fn type_of(json: &str) -> &'static str {
    match json.chars().next() {
        Some('"') => "string",
        Some('{') => "object",
        Some('[') => "array",
        Some('t' | 'f') => "boolean",
        Some('n') => "null",
        _ => "integer",
    }
}

fn allows(tool: &Tool, schema: &Value, kind: &str) -> bool {
    options(tool, schema).into_iter().any(|option| {
        let types = type_names(option);
        let is_listed = |listed: &[Value]| listed.iter().any(|value| type_of(&value.to_string()) == kind);
        (types.is_empty() || types.contains(&kind) || kind == "integer" && types.contains(&"number"))
            && listed_values(option).is_none_or(is_listed)
    })
}

/// Reads the value of the parameter `name`, up to and past one of `ends`.
pub(super) async fn read(reader: &mut Reader, tool: Option<&Tool>, name: &str, ends: &[&str]) -> Step {
    let schema = tool.map_or(&Value::Null, |tool| &tool.schema["properties"][name]);
    let allows = |kind| tool.is_none_or(|tool| allows(tool, schema, kind));
    let is_bare = tool.is_none_or(|tool| values(tool, schema).is_some());
    if is_bare && !allows("null") {
        reader.arguments("\"");
        while let Some(c) = reader.next_before(ends).await? {
            reader.string_part(c);
        }
        reader.arguments("\"");
        return Ok(());
    }
    let mut text = String::new();
    while let Some(c) = reader.next_before(ends).await? {
        text.push(c);
    }
    let json = literal::to_json(&text).filter(|json| match type_of(json) {
        "string" => !is_bare && text.starts_with('"'),
        kind => allows(kind) || !allows("string"),
    });
    reader.arguments(&json.unwrap_or_else(|| Value::from(text).to_string()));
    Ok(())
}
