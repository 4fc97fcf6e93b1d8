//! Finding the replies among a chat's tokens.
//!
//! Each reply is learned after the very prompt that it would be written after. Most templates only
//! ever append, so a chat is one example. Some rewrite earlier turns, and give one for each reply.

use std::ops::Range;

use chaski_text::{Chat, ChatTemplate, Ending, Message};

use super::{DataReader, Example};
use crate::Result;
use crate::error::require;

pub(super) fn examples(
    reader: &DataReader,
    template: &ChatTemplate,
    chat: &Chat,
    learned: &[bool],
) -> Result<Vec<Example>> {
    require!(learned.contains(&true), "it has no message from the assistant to learn");
    require!(!learned[0], "it starts with a reply, which has no prompt");
    let tokenizer = reader.tokenizer;
    let encode = |before: usize, last: Option<&Message>| {
        let messages = chat.messages[..before].iter().chain(last).cloned().collect();
        let ending = if last.is_some() { Ending::Closed } else { Ending::Reply };
        template.encode(
            tokenizer,
            &Chat { messages, ending, tools: chat.tools.clone(), variables: chat.variables.clone() },
        )
    };
    let mut sequences: Vec<(Vec<u32>, Vec<Range<usize>>)> = Vec::new();
    // From the last, so that a chat that is too long is refused at once, with its whole length.
    for (index, reply) in chat.messages.iter().enumerate().rev().filter(|&(index, _)| learned[index]) {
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
        reader.check_fits(&tokens)?;
        let reply = start..tokens.len();
        match sequences.last_mut().filter(|(later, _)| later.starts_with(&tokens)) {
            Some((_, replies)) => replies.push(reply),
            None => sequences.push((tokens, vec![reply])),
        }
    }
    sequences.into_iter().rev().map(|(tokens, replies)| Example::new(tokens, replies)).collect()
}
