//! A stream read as replies: reasoning, text and tool calls apart.

use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use chaski_text::{Reply, ReplyEvent, ReplyParser};

use super::stream::Gathered;
use super::{Completion, Event, FinishReason, Stream, Token};
use crate::Result;

/// What a token, or the end, added to one sample's reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Delta {
    /// Which of the request's samples.
    pub sample: usize,
    /// `None` at the sample's end, which releases whatever was held back.
    pub token: Option<Token>,
    /// The new reasoning and text, and each tool call that ended here, whole.
    pub added: Reply,
}

/// A whole sample, and what it says.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// As the model wrote it.
    pub completion: Completion,
    /// Its parts.
    pub reply: Reply,
}

impl Answer {
    /// Why it ended, in OpenAI's words: `stop`, `length` or `tool_calls`.
    pub fn reason(&self) -> &'static str {
        match self.completion.finish.reason {
            FinishReason::Length => "length",
            _ if self.reply.calls.iter().any(|call| call.complete) => "tool_calls",
            _ => "stop",
        }
    }
}

/// A [`Stream`] of [`Delta`]s, blocking or async, that keeps the [`Answer`]s which they add up to.
#[derive(Debug)]
#[must_use = "dropping a stream cancels its request"]
pub struct ReplyStream {
    stream: Stream,
    gathered: Gathered,
    replies: Vec<(Option<ReplyParser>, Reply)>,
    answers: Vec<Answer>,
}

impl ReplyStream {
    /// Without a parser, all that the model writes is text.
    pub fn new(stream: Stream, parser: Option<ReplyParser>) -> Self {
        let replies = vec![(parser, Reply::default()); stream.samples];
        Self { gathered: Gathered::new(stream.samples), stream, replies, answers: Vec::new() }
    }

    /// The prompt's tokens, as they run.
    pub fn prompt(&self) -> &[u32] {
        self.stream.prompt()
    }

    /// The samples that have ended, in order.
    pub fn answers(&self) -> &[Answer] {
        &self.answers
    }

    /// The next delta, or [`Poll::Pending`] if none comes in time.
    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<Result<Delta>>> {
        self.read(|stream| stream.next_timeout(timeout))
    }

    /// The next delta, for any async runtime.
    pub fn poll_next(&mut self, context: &mut task::Context<'_>) -> Poll<Option<Result<Delta>>> {
        self.read(|stream| stream.replies.poll_next(context))
    }

    fn read(
        &mut self,
        mut next: impl FnMut(&mut Stream) -> Poll<Option<Result<Event>>>,
    ) -> Poll<Option<Result<Delta>>> {
        while let Some(event) = ready!(next(&mut self.stream)?) {
            let delta = match &event {
                Event::Prompt(_) => None,
                Event::Token(token) => Some(self.parse(token.sample, Some(token.clone()))),
                Event::Finish(finish) => Some(self.parse(finish.sample, None)),
            };
            if let Some(completion) = self.gathered.add(event) {
                let sample = completion.finish.sample;
                let place = self.answers.partition_point(|other| other.completion.finish.sample < sample);
                let reply = std::mem::take(&mut self.replies[sample].1);
                self.answers.insert(place, Answer { completion, reply });
            }
            if let Some(delta) = delta {
                return Poll::Ready(Some(Ok(delta)));
            }
        }
        Poll::Ready(None)
    }

    fn parse(&mut self, sample: usize, token: Option<Token>) -> Delta {
        let (parser, reply) = &mut self.replies[sample];
        let events = match (parser, &token) {
            (Some(parser), Some(token)) => parser.push(&token.text),
            (Some(parser), None) => parser.finish(),
            (None, token) => token.iter().map(|token| ReplyEvent::Text(token.text.clone())).collect(),
        };
        let mut added = Reply::default();
        for event in events {
            let ends_a_call = matches!(event, ReplyEvent::CallEnd { .. });
            if matches!(event, ReplyEvent::Text(_) | ReplyEvent::Reasoning(_)) {
                added.add(event.clone());
            }
            reply.add(event);
            added.calls.extend(reply.calls.last().filter(|_| ends_a_call).cloned());
        }
        Delta { sample, token, added }
    }
}

impl Iterator for ReplyStream {
    type Item = Result<Delta>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.read(|stream| Poll::Ready(stream.next())) {
            Poll::Ready(delta) => delta,
            Poll::Pending => unreachable!("every read was ready"),
        }
    }
}

impl futures_core::Stream for ReplyStream {
    type Item = Result<Delta>;

    fn poll_next(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        Self::poll_next(self.get_mut(), context)
    }
}
