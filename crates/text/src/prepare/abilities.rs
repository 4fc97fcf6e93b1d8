//! What a template can show the model, found by rendering small chats.

use serde_json::json;

use crate::reply::formats::{self, Format, Hermes, Tags};
use crate::{Chat, ChatTemplate, Message, ToolCall};

/// Stands where a probe looks for its input in the prompt.
const WORD: &str = "Quipu";

#[derive(Debug)]
pub(crate) struct Abilities {
    pub format: &'static dyn Format,
    pub reasoning: Option<&'static Tags>,
    pub system: bool,
    /// A system message that is not the first message, without losing the first.
    pub late_system: bool,
    /// A system message in a chat that ends with a tool's result.
    pub system_during_calls: bool,
    /// Two messages in a row from the user.
    pub repeated_roles: bool,
    pub tools: bool,
    pub calls: bool,
    /// Several calls in one message.
    pub parallel_calls: bool,
    /// Reasoning, text and a call in one message.
    pub reasoned_calls: bool,
    pub results: bool,
}

impl Abilities {
    /// `source` holds all of the model's templates.
    pub fn probe(template: &ChatTemplate, source: &str) -> Self {
        let format = formats::detect(source);
        let (question, answer) = (Message::user("Why?"), Message::assistant("So."));
        // A template that fails on the plainest chat needs something that probes do not give.
        let opaque = template.render(&Chat::new([question.clone()])).is_err();
        let shows = |chat: Chat| opaque || template.render(&chat).is_ok_and(|prompt| prompt.contains(WORD));
        let shows_tools = |tool: &str, messages: &[Message]| {
            let parameters = json!({"type": "object", "properties": {}});
            let function = json!({"name": tool, "description": "A tool.", "parameters": parameters});
            let tools = vec![json!({"type": "function", "function": function})];
            format.is_some()
                && shows(Chat { tools, ..Chat::new([std::slice::from_ref(&question), messages].concat()) })
        };
        let calling = |names: &[&str]| {
            let call =
                |name: &&str| ToolCall { id: "123456789".into(), name: (*name).into(), arguments: json!({}) };
            Message { tool_calls: names.iter().map(call).collect(), ..Message::assistant("") }
        };
        let result = |text| Message { name: Some("f".into()), ..Message::tool("123456789", text) };
        let reasoned = Message { reasoning: Some("Hm.".into()), content: "So.".into(), ..calling(&[WORD]) };
        let two_systems = |first, late| {
            let (first, late) = (Message::system(first), Message::system(late));
            shows(Chat::new([first, question.clone(), answer.clone(), late, question.clone()]))
        };
        let results = shows_tools("f", &[calling(&["f"]), result(WORD)]);
        let during_calls = [Message::system(WORD), question.clone(), calling(&["f"]), result("1")];
        Self {
            format: format.unwrap_or(&Hermes),
            reasoning: formats::detect_reasoning(source),
            system: shows(Chat::new([Message::system(WORD), question.clone()])),
            late_system: two_systems("Do.", WORD) && two_systems(WORD, "Do."),
            system_during_calls: !results || shows(Chat::new(during_calls)),
            repeated_roles: shows(Chat::new([question.clone(), Message::user(WORD)])),
            tools: shows_tools(WORD, &[]),
            calls: shows_tools("f", &[calling(&[WORD]), result("1")]),
            parallel_calls: shows_tools("f", &[calling(&["f", WORD]), result("1"), result("2")]),
            reasoned_calls: shows_tools("f", &[reasoned, result("1")]),
            results,
        }
    }
}
