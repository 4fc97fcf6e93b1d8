//! A message, whole or as its events.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::generation::{BlockKind, Delta, Ending, Generation, Update};
use crate::http::{Encoder, Frames};

#[derive(Serialize, JsonSchema)]
pub(super) struct MessageReply {
    id: String,
    r#type: &'static str,
    role: &'static str,
    model: String,
    content: Vec<OutputBlock>,
    stop_reason: Option<&'static str>,
    stop_sequence: Option<String>,
    usage: MessageUsage,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum OutputBlock {
    Thinking { thinking: String, signature: &'static str },
    Text { text: String },
    ToolUse { id: String, name: String, input: Value },
}

#[derive(Serialize, JsonSchema)]
struct MessageUsage {
    /// The prompt's tokens that were not in the cache.
    input_tokens: usize,
    cache_read_input_tokens: usize,
    cache_creation_input_tokens: usize,
    output_tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated_tokens: Option<usize>,
}

/// A block of the reply: empty if it is only `opening`.
fn block(generation: &Generation, index: usize, opening: bool) -> OutputBlock {
    let block = &generation.choices[0].blocks[index];
    let text = if opening { String::new() } else { block.text.clone() };
    match &block.kind {
        BlockKind::Reasoning => OutputBlock::Thinking { thinking: text, signature: "" },
        BlockKind::Text => OutputBlock::Text { text },
        BlockKind::Call { name, .. } => OutputBlock::ToolUse {
            id: generation.block_id("toolu", 0, index),
            name: name.clone(),
            input: if opening { json!({}) } else { block.arguments() },
        },
    }
}

pub(super) struct MessageEncoder;

impl Encoder for MessageEncoder {
    type Whole = MessageReply;

    fn whole(&mut self, generation: &Generation) -> MessageReply {
        let (choice, totals) = (&generation.choices[0], generation.totals());
        let (stop_reason, stop_sequence) = match choice.ending() {
            None => (None, None),
            Some(Ending::Natural) => (Some("end_turn"), None),
            Some(Ending::ToolCalls) => (Some("tool_use"), None),
            Some(Ending::StopString(stop)) => (Some("stop_sequence"), Some(stop.to_owned())),
            Some(Ending::Length) if generation.max_tokens == Some(totals.generated) => {
                (Some("max_tokens"), None)
            }
            Some(Ending::Length) => (Some("model_context_window_exceeded"), None),
        };
        MessageReply {
            id: format!("msg_{}", generation.id),
            r#type: "message",
            role: "assistant",
            model: generation.model_name(),
            content: (0..choice.blocks.len()).map(|index| block(generation, index, false)).collect(),
            stop_reason,
            stop_sequence,
            // A stream opens before the cache is searched; its last event corrects the counts.
            usage: MessageUsage {
                input_tokens: generation.prompts[0].ids.len().saturating_sub(totals.cached),
                cache_read_input_tokens: totals.cached,
                cache_creation_input_tokens: 0,
                output_tokens: totals.generated,
                truncated_tokens: totals.cut(),
            },
        }
    }

    fn open(&mut self, generation: &Generation, out: &mut Frames) {
        out.send_typed(&json!({"type": "message_start", "message": self.whole(generation)}));
    }

    fn update(&mut self, generation: &Generation, update: &Update, out: &mut Frames) {
        for delta in &update.deltas {
            out.send_typed(&match delta {
                Delta::Open(index) => {
                    let block = block(generation, *index, true);
                    json!({"type": "content_block_start", "index": index, "content_block": block})
                }
                Delta::Append(index, text) => {
                    let delta = match generation.choices[0].blocks[*index].kind {
                        BlockKind::Reasoning => json!({"type": "thinking_delta", "thinking": text}),
                        BlockKind::Text => json!({"type": "text_delta", "text": text}),
                        BlockKind::Call { .. } => json!({"type": "input_json_delta", "partial_json": text}),
                    };
                    json!({"type": "content_block_delta", "index": index, "delta": delta})
                }
                Delta::Close(index) => json!({"type": "content_block_stop", "index": index}),
            });
        }
    }

    fn close(&mut self, generation: &Generation, out: &mut Frames) {
        let MessageReply { stop_reason, stop_sequence, usage, .. } = self.whole(generation);
        let delta = json!({"stop_reason": stop_reason, "stop_sequence": stop_sequence});
        out.send_typed(&json!({"type": "message_delta", "delta": delta, "usage": usage}));
        out.send_typed(&json!({"type": "message_stop"}));
    }
}
