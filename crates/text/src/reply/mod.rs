//! Turns a reply into reasoning, text and tool calls as it streams.
//!
//! Each format is read by plain sequential code, written as a coroutine that pauses wherever it
//! needs text that has not arrived. It cannot see how the text was cut, so every cut reads the same.

mod bare;
mod budget;
pub(crate) mod formats;
pub(crate) mod lark;
mod literal;
mod output;
mod reader;
mod tool;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Waker};

pub use self::budget::ReasoningBudget;
use self::formats::{Format, Tags};
use self::reader::{Pipe, Reader, Task};
pub(crate) use self::tool::Tool;

/// One step of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReplyEvent {
    /// More of the model's reasoning.
    Reasoning(String),
    /// More of the answer.
    Text(String),
    /// A tool call begins. Its arguments and its end follow before anything else.
    CallStart {
        /// Counts the reply's calls from 0.
        index: usize,
        /// The tool's name.
        name: String,
    },
    /// More of a call's arguments.
    Arguments {
        /// The call's index.
        index: usize,
        /// The next piece of a JSON object.
        json: String,
    },
    /// A tool call ends.
    CallEnd {
        /// The call's index.
        index: usize,
        /// Whether its arguments are a whole JSON object. If it was cut off or malformed instead,
        /// whatever they do not hold follows as text.
        complete: bool,
    },
}

/// A tool call in a [`Reply`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplyCall {
    /// The tool's name.
    pub name: String,
    /// A JSON object, or the start of one if the call is not complete.
    pub arguments: String,
    /// Whether the model wrote all its arguments, and well.
    pub complete: bool,
}

/// The events of a reply, joined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// What the model thought.
    pub reasoning: String,
    /// What it said.
    pub text: String,
    /// The tools that it called.
    pub calls: Vec<ReplyCall>,
}

impl Reply {
    /// Adds the next event.
    pub fn add(&mut self, event: ReplyEvent) {
        match (event, self.calls.last_mut()) {
            (ReplyEvent::Reasoning(text), _) => self.reasoning.push_str(&text),
            (ReplyEvent::Text(text), _) => self.text.push_str(&text),
            (ReplyEvent::CallStart { name, .. }, _) => {
                self.calls.push(ReplyCall { name, ..ReplyCall::default() })
            }
            (ReplyEvent::Arguments { json, .. }, Some(call)) => call.arguments.push_str(&json),
            (ReplyEvent::CallEnd { complete, .. }, Some(call)) => call.complete = complete,
            (_, None) => {}
        }
    }
}

impl FromIterator<ReplyEvent> for Reply {
    fn from_iter<I: IntoIterator<Item = ReplyEvent>>(events: I) -> Self {
        let mut reply = Self::default();
        events.into_iter().for_each(|event| reply.add(event));
        reply
    }
}

/// Where the prompt leaves the model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// At the start of a reply, which may open with reasoning.
    Start,
    Reasoning,
    /// Past any reasoning.
    Answer,
}

/// What one reply may hold.
pub(crate) struct Syntax {
    pub format: &'static dyn Format,
    pub reasoning: Option<&'static Tags>,
    pub place: Place,
    /// Whether the reply carries on a message, so that its first space parts two words.
    pub continued: bool,
    /// Without any, nothing is read as a call.
    pub tools: Vec<Tool>,
}

/// Reads one reply. [`ChatTemplate::prepare`](crate::ChatTemplate::prepare) makes it.
///
/// The events join to the same [`Reply`] however the text is cut.
pub struct ReplyParser {
    syntax: Arc<Syntax>,
    pipe: Pipe,
    /// `None` once the reply has ended.
    task: Option<Task<'static, ()>>,
    /// A coroutine cannot be copied, so a clone reads this again.
    text: String,
}

impl ReplyParser {
    pub(crate) fn new(syntax: Arc<Syntax>) -> Self {
        let pipe = Pipe::default();
        let (mut reader, shared) = (Reader::new(pipe.clone()), syntax.clone());
        let task = Box::pin(async move {
            shared.format.read_reply(&mut reader, &shared).await;
            reader.finish();
        });
        Self { syntax, pipe, task: Some(task), text: String::new() }
    }

    /// Reads more generated text, in which the [`markers`](crate::Prepared::markers) are spelled out.
    pub fn push(&mut self, text: &str) -> Vec<ReplyEvent> {
        self.text.push_str(text);
        self.pipe.lock().text.push_str(text);
        self.run()
    }

    /// Ends the reply, and releases what was held back. Later text is ignored.
    pub fn finish(&mut self) -> Vec<ReplyEvent> {
        self.pipe.lock().ended = true;
        self.run()
    }

    fn run(&mut self) -> Vec<ReplyEvent> {
        self.task.take_if(|task| task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
        std::mem::take(&mut self.pipe.lock().events)
    }
}

impl Clone for ReplyParser {
    fn clone(&self) -> Self {
        let mut clone = Self::new(self.syntax.clone());
        clone.push(&self.text);
        if self.task.is_none() {
            clone.finish();
        }
        clone
    }
}

impl fmt::Debug for ReplyParser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyParser").field("format", &self.syntax.format).finish_non_exhaustive()
    }
}
