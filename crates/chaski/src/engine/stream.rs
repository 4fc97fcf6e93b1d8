//! The reading end of a request.

use std::fmt;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use flume::r#async::RecvStream;
use flume::{Receiver, RecvTimeoutError};

use super::{Completion, Engine, Event, Logprobs, Token};
use crate::{Error, Result};

/// Results on their way from a worker. Dropping it tells the worker that nobody is reading.
pub(super) struct Replies<T: 'static> {
    open: Option<Open<T>>,
    /// How many of the request's jobs have yet to end.
    unfinished: usize,
    ends_a_job: fn(&T) -> bool,
}

struct Open<T: 'static> {
    blocking: Receiver<Result<T>>,
    waking: RecvStream<'static, Result<T>>,
    /// Keeps the worker running.
    _engine: Engine,
}

impl<T> Replies<T> {
    pub fn new(
        receiver: Receiver<Result<T>>,
        engine: Engine,
        jobs: usize,
        ends_a_job: fn(&T) -> bool,
    ) -> Self {
        let open = (jobs > 0).then(|| Open {
            blocking: receiver.clone(),
            waking: receiver.into_stream(),
            _engine: engine,
        });
        Self { open, unfinished: jobs, ends_a_job }
    }

    pub fn next(&mut self) -> Option<Result<T>> {
        let received = self.open.as_ref()?.blocking.recv().ok();
        self.note(received)
    }

    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<Result<T>>> {
        match self.open.as_ref().map(|open| open.blocking.recv_timeout(timeout)) {
            None => Poll::Ready(None),
            Some(Err(RecvTimeoutError::Timeout)) => Poll::Pending,
            Some(received) => Poll::Ready(self.note(received.ok())),
        }
    }

    pub fn poll_next(&mut self, context: &mut task::Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(open) = &mut self.open else { return Poll::Ready(None) };
        futures_core::Stream::poll_next(Pin::new(&mut open.waking), context)
            .map(|received| self.note(received))
    }

    fn note(&mut self, received: Option<Result<T>>) -> Option<Result<T>> {
        let item = received.unwrap_or(Err(Error::Stopped));
        self.unfinished =
            item.as_ref().map_or(0, |item| self.unfinished - usize::from((self.ends_a_job)(item)));
        if self.unfinished == 0 {
            self.open = None;
        }
        Some(item)
    }
}

/// The events of samples that have yet to end.
#[derive(Debug)]
pub(super) struct Gathered {
    tokens: Vec<Vec<Token>>,
    scores: Vec<Logprobs>,
}

impl Gathered {
    pub fn new(samples: usize) -> Self {
        Self { tokens: vec![Vec::new(); samples], scores: Vec::new() }
    }

    /// Gives the sample that `event` ends.
    pub fn add(&mut self, event: Event) -> Option<Completion> {
        match event {
            Event::Prompt(scores) => self.scores = scores,
            Event::Token(token) => self.tokens[token.sample].push(token),
            Event::Finish(finish) => {
                let tokens = std::mem::take(&mut self.tokens[finish.sample]);
                let text = tokens.iter().map(|token| token.text.as_str()).collect();
                return Some(Completion { text, tokens, prompt_logprobs: self.scores.clone(), finish });
            }
        }
        None
    }
}

/// A request's events, as a blocking iterator or an async stream. An error is the last of them.
///
/// The engine never waits for it to be read. Dropping it cancels the request within a step.
#[must_use = "dropping a stream cancels its request"]
pub struct Stream {
    pub(super) replies: Replies<Event>,
    pub(super) prompt: Vec<u32>,
    pub(super) truncated: usize,
    pub(super) samples: usize,
}

impl Stream {
    /// The prompt's tokens, as they run.
    pub fn prompt(&self) -> &[u32] {
        &self.prompt
    }

    /// How many tokens were cut from the prompt.
    pub fn truncated(&self) -> usize {
        self.truncated
    }

    /// The next event, on any async runtime.
    pub async fn recv(&mut self) -> Option<Result<Event>> {
        poll_fn(|context| self.replies.poll_next(context)).await
    }

    /// The next event, or [`Poll::Pending`] if none comes in time.
    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<Result<Event>>> {
        self.replies.next_timeout(timeout)
    }

    /// Waits for every sample, and gives them in order.
    pub fn completions(self) -> Result<Vec<Completion>> {
        self.on_token(|_| ControlFlow::Continue(()))
    }

    /// Calls back with each token, and gives the samples that ended before it broke off.
    pub fn on_token(self, mut callback: impl FnMut(&Token) -> ControlFlow<()>) -> Result<Vec<Completion>> {
        let (mut gathered, mut completions) = (Gathered::new(self.samples), Vec::new());
        for event in self {
            match event? {
                Event::Token(token) if callback(&token).is_break() => break,
                event => completions.extend(gathered.add(event)),
            }
        }
        completions.sort_by_key(|completion| completion.finish.sample);
        Ok(completions)
    }

    /// Only the pieces of text.
    pub fn texts(self) -> impl Iterator<Item = Result<String>> {
        Iterator::filter_map(self, |event| match event {
            Ok(Event::Token(token)) if !token.text.is_empty() => Some(Ok(token.text)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }
}

impl Iterator for Stream {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.replies.next()
    }
}

impl futures_core::Stream for Stream {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        self.replies.poll_next(context)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("unfinished", &self.replies.unfinished).finish_non_exhaustive()
    }
}
