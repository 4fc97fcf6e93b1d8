//! A cursor over text that is still arriving.

use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use super::ReplyEvent;
use super::output::{Channel, Output};

/// The longest name of a tool or a parameter, in bytes.
const MAX_NAME: usize = 256;

pub(crate) type Task<'a, T> = Pin<Box<dyn Future<Output = T> + Send + Sync + 'a>>;

/// The text is not what the format has here, or has ended.
pub(crate) struct Malformed;

pub(crate) type Step<T = ()> = Result<T, Malformed>;

/// What passes between a parser and its coroutine.
#[derive(Default)]
pub(super) struct Exchange {
    pub text: String,
    pub ended: bool,
    pub events: Vec<ReplyEvent>,
}

#[derive(Clone, Default)]
pub(super) struct Pipe(Arc<Mutex<Exchange>>);

impl Pipe {
    pub fn lock(&self) -> MutexGuard<'_, Exchange> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Reader {
    pipe: Pipe,
    text: String,
    pub(super) at: usize,
    /// The text before this has gone into events. If a call fails, the rest is read again as words.
    spent: usize,
    pub(super) output: Output,
}

impl Reader {
    pub(super) fn new(pipe: Pipe) -> Self {
        Self { pipe, text: String::new(), at: 0, spent: 0, output: Output::default() }
    }

    /// A reader that never has to wait.
    pub(super) fn over(text: &str) -> Self {
        let pipe = Pipe::default();
        pipe.lock().ended = true;
        Self { text: text.to_owned(), ..Self::new(pipe) }
    }

    pub(super) fn finish(&mut self) {
        self.output.release_space();
        self.pipe.lock().events.append(&mut self.output.events);
    }

    /// Waits for more text, and tells whether any came.
    async fn more(&mut self) -> bool {
        std::future::poll_fn(|_| {
            let mut exchange = self.pipe.lock();
            exchange.events.append(&mut self.output.events);
            let text = mem::take(&mut exchange.text);
            self.text.push_str(&text);
            if text.is_empty() && !exchange.ended { Poll::Pending } else { Poll::Ready(!text.is_empty()) }
        })
        .await
    }

    fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    pub async fn peek(&mut self) -> Option<char> {
        if self.rest().is_empty() {
            self.more().await;
        }
        self.rest().chars().next()
    }

    pub async fn next(&mut self) -> Step<char> {
        let c = self.peek().await.ok_or(Malformed)?;
        self.at += c.len_utf8();
        Ok(c)
    }

    /// Whether `text` comes next.
    pub async fn sees(&mut self, text: &str) -> bool {
        while self.rest().len() < text.len() && text.starts_with(self.rest()) && self.more().await {}
        self.rest().starts_with(text)
    }

    pub async fn sees_any<'a>(&mut self, texts: &[&'a str]) -> Option<&'a str> {
        for text in texts {
            if self.sees(text).await {
                return Some(text);
            }
        }
        None
    }

    /// Moves past `text` if it comes right here.
    pub async fn eat_here(&mut self, text: &str) -> bool {
        let found = self.sees(text).await;
        self.at += if found { text.len() } else { 0 };
        found
    }

    /// Moves past whitespace and `text`, or past nothing.
    pub async fn eat(&mut self, text: &str) -> bool {
        let start = self.at;
        self.skip_space().await;
        let found = self.eat_here(text).await;
        self.at = if found { self.at } else { start };
        found
    }

    pub async fn expect(&mut self, text: &str) -> Step {
        if self.eat(text).await { Ok(()) } else { Err(Malformed) }
    }

    /// Moves past closing markup, which the model may leave out and the reply's end may cut short.
    pub async fn close(&mut self, text: &str) {
        if !self.eat(text).await && text.starts_with(self.rest().trim_start()) {
            self.at = self.text.len();
        }
        self.spent = self.at;
    }

    pub async fn skip_space(&mut self) {
        while let Some(c) = self.peek().await.filter(|c| c.is_whitespace()) {
            self.at += c.len_utf8();
        }
    }

    /// The next characters that are `wanted`, unless there are too many for a name.
    pub async fn take_while(&mut self, wanted: fn(char) -> bool) -> Step<String> {
        let mut taken = String::new();
        while taken.len() <= MAX_NAME {
            match self.peek().await {
                Some(c) if wanted(c) => taken.push(self.next().await?),
                _ => return Ok(taken),
            }
        }
        Err(Malformed)
    }

    /// The name of a tool or a parameter. It ends at a bracket, a quote, "=" or its line's end.
    pub async fn name(&mut self) -> Step<String> {
        self.skip_space().await;
        let name = self.take_while(|c| !"<>[]{}()\"=\n".contains(c)).await?;
        // At the end of the reply it may have been cut short.
        self.peek().await.filter(|_| !name.is_empty()).map(|_| name.trim_end().to_owned()).ok_or(Malformed)
    }

    /// The next character, or `None` after moving past one of `ends`.
    pub async fn next_before(&mut self, ends: &[&str]) -> Step<Option<char>> {
        match self.sees_any(ends).await {
            Some(end) => {
                self.at += end.len();
                Ok(None)
            }
            None => self.next().await.map(Some),
        }
    }

    /// Passes text on until one of `ends` comes next, and tells whether one did.
    pub(super) async fn say_until(&mut self, channel: Channel, ends: &[&str]) -> bool {
        while self.sees_any(ends).await.is_none() {
            let Ok(c) = self.next().await else { return false };
            self.output.say(channel, c);
            if ends.is_empty() {
                self.output.release_space();
            }
        }
        self.spent = self.at;
        true
    }

    pub fn start_call(&mut self, name: String) {
        self.output.start_call(name);
        self.spent = self.at;
    }

    /// Passes on a piece of JSON that stands for the text read so far.
    pub fn arguments(&mut self, json: &str) {
        self.output.arguments(json);
        if self.output.in_call {
            self.spent = self.at;
        }
    }

    /// Passes on text that is inside a JSON string.
    pub fn string_part(&mut self, c: char) {
        let quoted = serde_json::Value::from(String::from(c)).to_string();
        self.arguments(&quoted[1..quoted.len() - 1]);
    }

    /// Passes on the key of the argument with this `index`.
    pub fn key(&mut self, index: usize, key: &str) {
        self.arguments(&format!("{}{}:", if index == 0 { "" } else { "," }, serde_json::Value::from(key)));
    }

    pub fn end_call(&mut self) {
        self.output.end_call(true);
        self.spent = self.at;
    }

    /// Gives up on the calls that began at `start`, and goes back to the text that no event holds.
    pub(super) async fn recover(&mut self, start: usize) {
        self.output.end_call(false);
        self.at = self.spent.max(start);
        // The opener was no opener, so it must not be found again.
        if self.at == start
            && let Ok(c) = self.next().await
        {
            self.output.say(Channel::Text, c);
        }
    }
}
