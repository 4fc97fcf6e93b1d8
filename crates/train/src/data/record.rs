//! One line of JSON Lines, or one item of a list. Chats are in the form of OpenAI's API.

use chaski_text::{Chat, Message, Role};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::error::require;
use crate::{Error, Result};

pub(super) enum Record {
    Text(String),
    Completion {
        prompt: String,
        completion: String,
    },
    /// With whether each message is one to learn.
    Chat(Chat, Vec<bool>),
}

/// Takes a field, where null counts as none. `what` says what it must be.
fn take<T: for<'a> Deserialize<'a>>(
    fields: &mut Map<String, Value>,
    name: &str,
    what: &str,
) -> Result<Option<T>> {
    let value = fields.remove(name).unwrap_or_default();
    serde_json::from_value(value).map_err(|_| Error::Invalid(format!("\"{name}\" must be {what}")))
}

/// Each record's JSON, after the number of the line that it starts on.
pub(super) fn split(text: &str) -> serde_json::Result<Vec<(usize, &str)>> {
    if !text.trim_start().starts_with('[') {
        // Files that were joined may have a byte-order mark on any line.
        let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
        return Ok((1..).zip(lines).filter(|(_, line)| !line.trim().is_empty()).collect());
    }
    let (mut line, mut counted) = (1, 0);
    let number = |json: &str| {
        let start = json.as_ptr().addr() - text.as_ptr().addr();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        line
    };
    let items: Vec<_> =
        serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(RawValue::get).collect();
    Ok(items.iter().copied().map(number).zip(items.iter().copied()).collect())
}

pub(super) fn not_json(error: serde_json::Error) -> Error {
    let cause = error.to_string().replace(&format!(" at line {} column", error.line()), " at column");
    Error::Invalid(format!("it is not JSON: {cause}"))
}

impl Record {
    pub fn parse(json: &str) -> Result<Self> {
        let value = serde_json::from_str(json).map_err(not_json)?;
        let Value::Object(mut fields) = value else {
            return Err(Error::Invalid("it is not a JSON object".into()));
        };
        let names: Vec<_> = fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .take(8)
            .map(|(name, _)| name.clone())
            .collect();
        if let Some(turns) = take::<Vec<Value>>(&mut fields, "messages", "a list")? {
            let turns = turns.into_iter().enumerate().map(|(index, turn)| {
                read_turn(&turn).map_err(|cause| Error::Invalid(format!("message {}: {cause}", index + 1)))
            });
            let (messages, learned) = turns.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            let tools = take(&mut fields, "tools", "a list")?.unwrap_or_default();
            let variables = take(&mut fields, "chat_template_kwargs", "an object")?.unwrap_or_default();
            return Ok(Self::Chat(Chat { tools, variables, ..Chat::new(messages) }, learned));
        }
        let [prompt, completion, text] =
            ["prompt", "completion", "text"].map(|name| take(&mut fields, name, "a string"));
        match (prompt?, completion?, text?) {
            (Some(prompt), Some(completion), _) => Ok(Self::Completion { prompt, completion }),
            (_, None, Some(text)) => Ok(Self::Text(text)),
            _ => Err(Error::Invalid(format!(
                "it needs \"messages\", \"prompt\" and \"completion\", or \"text\", but has {names:?}"
            ))),
        }
    }
}

/// A message, and whether it is one to learn.
fn read_turn(turn: &Value) -> Result<(Message, bool)> {
    let message = Message::deserialize(turn).map_err(|error| Error::Invalid(error.to_string()))?;
    let weight = &turn["weight"];
    require!(weight.is_null() || *weight == 0.0 || *weight == 1.0, "its weight must be 0 or 1, not {weight}");
    let is_learned = message.role == Role::Assistant && *weight != 0.0;
    Ok((message, is_learned))
}
