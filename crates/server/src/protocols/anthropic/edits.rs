//! `context_management`: clearing old reasoning and old tool results from a prompt.

use std::collections::HashSet;

use chaski::Message;
use chaski::text::Role;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::app::{Call, off_thread};
use crate::error::Result;
use crate::generation::ChatInput;
use crate::limits;
use crate::models::Need;
use crate::protocols::shapes::TextOr;

// Anthropic's defaults.
const KEPT_THINKING_TURNS: usize = 1;
const KEPT_TOOL_USES: usize = 3;
const TRIGGER: Trigger = Trigger::InputTokens(100_000);

const CLEARED_RESULT: &str = "[cleared to save context]";

#[derive(Deserialize, JsonSchema)]
pub(super) struct ContextManagement {
    edits: Option<Vec<Edit>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type")]
#[schemars(rename = "ContextEdit")]
enum Edit {
    #[serde(rename = "clear_thinking_20251015")]
    Thinking {
        /// `all`, or how many of the latest turns keep their thinking.
        keep: Option<TextOr<Amount>>,
    },
    #[serde(rename = "clear_tool_uses_20250919")]
    ToolUses(ToolUses),
}

#[derive(Deserialize, JsonSchema)]
struct ToolUses {
    trigger: Option<Trigger>,
    keep: Option<Amount>,
    clear_at_least: Option<Amount>,
    exclude_tools: Option<HashSet<String>>,
    clear_tool_inputs: Option<Inputs>,
}

/// One of type `all` has no value.
#[derive(Deserialize, JsonSchema)]
struct Amount {
    value: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "value", rename_all = "snake_case")]
enum Trigger {
    InputTokens(usize),
    ToolUses(usize),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a list of tools")]
#[schemars(inline)]
enum Inputs {
    All(bool),
    Of(HashSet<String>),
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub(super) struct Applied {
    applied_edits: Vec<AppliedEdit>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct AppliedEdit {
    #[serde(flatten)]
    cleared: Cleared,
    cleared_input_tokens: usize,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(tag = "type")]
enum Cleared {
    #[serde(rename = "clear_thinking_20251015")]
    Thinking { cleared_thinking_turns: usize },
    #[serde(rename = "clear_tool_uses_20250919")]
    ToolUses { cleared_tool_uses: usize },
}

impl Applied {
    pub fn cleared_tokens(&self) -> usize {
        self.applied_edits.iter().map(|edit| edit.cleared_input_tokens).sum()
    }
}

/// `input` after the edits, and a report of them if any were asked for.
pub(super) async fn apply(
    asked: Option<ContextManagement>,
    call: &Call,
    model: Option<&str>,
    mut input: ChatInput,
) -> Result<(ChatInput, Option<Applied>)> {
    let Some(edits) = asked.and_then(|asked| asked.edits) else { return Ok((input, None)) };
    limits::check("the number of context edits", edits.len(), limits::CONTEXT_EDITS)?;
    let (model, app) = (call.app.catalog.lease(model, Need::Generate).await?, call.app.clone());
    off_thread(move || {
        let count = |input: &ChatInput| input.clone().tokens(&model, &app.defaults).map(|ids| ids.len());
        let mut applied = Applied::default();
        for edit in edits {
            let mut edited = input.clone();
            let Some(cleared) = edit.clear(&mut edited.chat.messages) else { continue };
            let before = count(&input)?;
            let cleared_input_tokens = before.saturating_sub(count(&edited)?);
            if edit.is_due(&input.chat.messages, before, cleared_input_tokens) {
                applied.applied_edits.push(AppliedEdit { cleared, cleared_input_tokens });
                input = edited;
            }
        }
        Ok((input, Some(applied)))
    })
    .await
}

impl Edit {
    /// `None` if there is nothing to clear.
    fn clear(&self, messages: &mut [Message]) -> Option<Cleared> {
        let some = |count| Some(count).filter(|&count| count > 0);
        match self {
            Self::Thinking { keep } => {
                let kept = match keep {
                    None => KEPT_THINKING_TURNS,
                    Some(TextOr::Other(turns)) => turns.value?,
                    Some(TextOr::Text(_)) => return None,
                };
                Some(Cleared::Thinking { cleared_thinking_turns: some(clear_thinking(messages, kept))? })
            }
            Self::ToolUses(rule) => {
                Some(Cleared::ToolUses { cleared_tool_uses: some(rule.clear(messages))? })
            }
        }
    }

    fn is_due(&self, messages: &[Message], tokens: usize, saved: usize) -> bool {
        let Self::ToolUses(rule) = self else { return true };
        let is_triggered = match rule.trigger.unwrap_or(TRIGGER) {
            Trigger::InputTokens(most) => tokens > most,
            Trigger::ToolUses(most) => {
                messages.iter().map(|turn| turn.tool_calls.len()).sum::<usize>() > most
            }
        };
        is_triggered && saved >= rule.clear_at_least.as_ref().and_then(|least| least.value).unwrap_or(0)
    }
}

/// A turn runs from one message of the user's to the next, through any calls.
fn clear_thinking(messages: &mut [Message], kept: usize) -> usize {
    let turns = messages.rsplit_mut(|message| message.role == Role::User);
    let mut cleared = 0;
    for turn in turns.filter(|turn| turn.iter().any(|message| message.reasoning.is_some())).skip(kept) {
        turn.iter_mut().for_each(|message| message.reasoning = None);
        cleared += 1;
    }
    cleared
}

impl ToolUses {
    fn clear(&self, messages: &mut [Message]) -> usize {
        let kept = self.keep.as_ref().and_then(|keep| keep.value).unwrap_or(KEPT_TOOL_USES);
        let calls = messages.iter_mut().flat_map(|message| &mut message.tool_calls).rev();
        let excluded = |name: &str| self.exclude_tools.as_ref().is_some_and(|names| names.contains(name));
        let mut cleared = HashSet::new();
        for call in calls.filter(|call| !excluded(&call.name)).skip(kept) {
            cleared.insert(call.id.clone());
            match &self.clear_tool_inputs {
                Some(Inputs::All(true)) => call.arguments = json!({}),
                Some(Inputs::Of(names)) if names.contains(&call.name) => call.arguments = json!({}),
                _ => {}
            }
        }
        for message in messages {
            if message.tool_call_id.as_ref().is_some_and(|id| cleared.contains(id)) {
                message.content = CLEARED_RESULT.into();
            }
        }
        cleared.len()
    }
}
