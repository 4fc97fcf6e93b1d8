//! Finding the replies among a chat's tokens.
//!
//! Each reply is learned after the very prompt that it would be written after. Most templates only
//! ever append, so a chat is one example. Some rewrite earlier turns, and give one for each reply.

use std::ops::Range;

use chaski_text::{Chat, ChatTemplate, Ending, Message, Tokenizer};

use super::Example;
use crate::Result;
use crate::error::require;

pub(super) fn examples(
    template: &ChatTemplate,
    tokenizer: &Tokenizer,
    chat: &Chat,
    learned: &[bool],
) -> Result<Vec<Example>> {
    require!(learned.contains(&true), "it has no message from the assistant to learn");
    require!(!learned[0], "it starts with a reply, which has no prompt");
    let encode = |before: usize, last: Option<&Message>| {
        let messages = chat.messages[..before].iter().chain(last).cloned().collect();
        let ending = if last.is_some() { Ending::Closed } else { Ending::Reply };
        template.encode(
            tokenizer,
            &Chat { messages, ending, tools: chat.tools.clone(), variables: chat.variables.clone() },
        )
    };
    let mut sequences: Vec<(Vec<u32>, Vec<Range<usize>>)> = Vec::new();
    for (index, reply) in chat.messages.iter().enumerate().filter(|&(index, _)| learned[index]) {
        let (prompt, mut tokens) = (encode(index, None)?, encode(index, Some(reply))?);
        let start = if tokens.starts_with(&prompt) {
            prompt.len()
        } else {
            // The template words a prompt differently, so see where another reply would part from this.
            let other = encode(index, Some(&Message::assistant("\u{2042}")))?;
            tokens.iter().zip(&other).take_while(|(a, b)| a == b).count()
        };
        // What follows the token that ends the reply is the template's.
        if let Some(last) = tokens[start..].iter().position(|&token| tokenizer.is_end(token)) {
            tokens.truncate(start + last + 1);
        }
        let mut replies = sequences.pop_if(|(earlier, _)| tokens.starts_with(earlier)).unwrap_or_default().1;
        replies.push(start..tokens.len());
        sequences.push((tokens, replies));
    }
    sequences.into_iter().map(|(tokens, replies)| Example::new(tokens, replies)).collect()
}
