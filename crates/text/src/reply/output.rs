//! Collects a reply's events, without the whitespace that only parts its blocks.

use std::mem;

use super::ReplyEvent;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Reasoning,
    Text,
}

/// Whitespace waits here until it is known whether words follow it.
#[derive(Default)]
struct Words {
    space: String,
    begun: bool,
    /// Whether markup came after the last word.
    parted: bool,
}

#[derive(Default)]
pub(super) struct Output {
    pub events: Vec<ReplyEvent>,
    reasoning: Words,
    text: Words,
    calls: usize,
    pub in_call: bool,
    /// Arguments that came before their call's name.
    pub early_arguments: String,
}

impl Output {
    fn words(&mut self, channel: Channel) -> &mut Words {
        match channel {
            Channel::Reasoning => &mut self.reasoning,
            Channel::Text => &mut self.text,
        }
    }

    pub fn say(&mut self, channel: Channel, c: char) {
        let words = self.words(channel);
        if c.is_whitespace() {
            return words.space.push(c);
        }
        let mut text = mem::take(&mut words.space);
        if words.parted && !words.begun {
            // The first line keeps its indentation.
            text.drain(..text.rfind('\n').map_or(usize::from(text == " "), |newline| newline + 1));
        }
        (words.begun, words.parted) = (true, false);
        text.push(c);
        self.append(channel, text);
    }

    /// Notes that markup was read.
    pub fn part(&mut self) {
        (self.reasoning.parted, self.text.parted) = (true, true);
    }

    /// Lets out the whitespace after the answer's last word, as no markup will follow it.
    pub fn release_space(&mut self) {
        if !self.text.parted && !self.text.space.is_empty() {
            let space = mem::take(&mut self.text.space);
            self.append(Channel::Text, space);
        }
    }

    fn append(&mut self, channel: Channel, text: String) {
        match (channel, self.events.last_mut()) {
            (Channel::Reasoning, Some(ReplyEvent::Reasoning(last)))
            | (Channel::Text, Some(ReplyEvent::Text(last))) => last.push_str(&text),
            (Channel::Reasoning, _) => self.events.push(ReplyEvent::Reasoning(text)),
            (Channel::Text, _) => self.events.push(ReplyEvent::Text(text)),
        }
    }

    pub fn start_call(&mut self, name: String) {
        self.part();
        self.in_call = true;
        self.events.push(ReplyEvent::CallStart { index: self.calls, name });
        let early = mem::take(&mut self.early_arguments);
        self.arguments(&early);
    }

    pub fn arguments(&mut self, piece: &str) {
        match self.events.last_mut() {
            _ if !self.in_call || piece.is_empty() => self.early_arguments.push_str(piece),
            Some(ReplyEvent::Arguments { json, .. }) => json.push_str(piece),
            _ => self.events.push(ReplyEvent::Arguments { index: self.calls, json: piece.to_owned() }),
        }
    }

    pub fn end_call(&mut self, complete: bool) {
        self.early_arguments.clear();
        if mem::take(&mut self.in_call) {
            self.events.push(ReplyEvent::CallEnd { index: self.calls, complete });
            self.calls += 1;
        }
    }
}
