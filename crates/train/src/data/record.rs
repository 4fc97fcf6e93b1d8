//! One line of JSON Lines. Chats are in the form of OpenAI's API.

use chaski_text::{Chat, Message, Role, ToolCall};
use serde::Deserialize;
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

#[derive(Deserialize)]
#[serde(expecting = "an object with a role and content")]
struct Turn {
    role: Role,
    #[serde(default)]
    content: Value,
    #[serde(alias = "reasoning", alias = "thinking")]
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<Call>>,
    tool_call_id: Option<String>,
    name: Option<String>,
    weight: Option<f64>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    arguments: Value,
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

impl Record {
    pub fn parse(line: &str) -> Result<Self> {
        let value = serde_json::from_str(line).map_err(|error| {
            let cause = error.to_string().replace(" at line 1 column", " at column");
            Error::Invalid(format!("it is not JSON: {cause}"))
        })?;
        let Value::Object(mut fields) = value else {
            return Err(Error::Invalid("it is not a JSON object".into()));
        };
        let names: Vec<_> = fields.keys().take(8).cloned().collect();
        if let Some(turns) = take::<Vec<Value>>(&mut fields, "messages", "a list")? {
            let turns = turns.into_iter().enumerate().map(|(index, turn)| {
                let turn =
                    serde_json::from_value::<Turn>(turn).map_err(|error| Error::Invalid(error.to_string()));
                turn.and_then(Turn::read)
                    .map_err(|cause| Error::Invalid(format!("message {}: {cause}", index + 1)))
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

impl Turn {
    /// The message, and whether it is one to learn.
    fn read(self) -> Result<(Message, bool)> {
        let weight = self.weight.unwrap_or(1.0);
        require!(weight == 0.0 || weight == 1.0, "its weight must be 0 or 1, not {weight}");
        let tool_calls: Vec<_> =
            self.tool_calls.into_iter().flatten().map(Call::read).collect::<Result<_>>()?;
        let content = match &self.content {
            Value::String(text) => Some(text.clone()),
            Value::Null if !tool_calls.is_empty() => Some(String::new()),
            Value::Array(parts) => parts.iter().map(|part| part.get("text")?.as_str()).collect(),
            _ => None,
        };
        let content =
            content.ok_or_else(|| Error::Invalid("its content must be text, or parts that are".into()))?;
        let Self { role, reasoning_content: reasoning, tool_call_id, name, .. } = self;
        let is_learned = role == Role::Assistant && weight == 1.0;
        Ok((Message { role, content, reasoning, tool_calls, tool_call_id, name }, is_learned))
    }
}

impl Call {
    fn read(self) -> Result<ToolCall> {
        let Function { name, mut arguments } = self.function;
        if let Value::String(text) = &arguments {
            arguments = serde_json::from_str(text).unwrap_or_default();
        }
        require!(arguments.is_object(), "the arguments of its call of {name} are not a JSON object");
        Ok(ToolCall { id: self.id.unwrap_or_default(), name, arguments })
    }
}
