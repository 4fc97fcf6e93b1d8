//! A request's tokens as they come, and the whole that they make.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::task::Poll;
use std::time::Duration;

use chaski::{Event, FinishReason, Stream, Timings, Token, Usage};

use self::ChaskiFinish::*;
use crate::args::{give, given};
use crate::status::{ChaskiStatus, Failure, Result, done, free};

/// A request that is running or has ended, with all that has been read of it.
pub struct ChaskiReply {
    stream: Option<Stream>,
    /// It ends with a NUL.
    text: String,
    tokens: Vec<u32>,
    top: Vec<ChaskiCandidate>,
    finish: ChaskiFinish,
    usage: Usage,
    timings: Timings,
    seed: u64,
}

/// A token that was likely.
#[repr(C)]
pub struct ChaskiCandidate {
    /// Its id.
    pub id: u32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
}

/// A new token.
#[repr(C)]
pub struct ChaskiToken {
    /// Its id.
    pub id: u32,
    /// Whether it ends the reply.
    pub last: bool,
    /// How many tokens the reply has, with this one.
    pub count: usize,
    /// The text that became certain with it: whole characters, and no part of a stop string.
    pub text: *const c_char,
    /// That text's bytes, without the NUL after it.
    pub text_length: usize,
    /// The model's own logit for it, or NaN without the option "logprobs".
    pub logit: f32,
    /// Its log-probability, likewise.
    pub logprob: f32,
    /// As many of the likeliest tokens as "logprobs" says, best first.
    pub top: *const ChaskiCandidate,
    /// How many.
    pub top_count: usize,
}

/// Why a reply ended.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum ChaskiFinish {
    /// It has not been read to its end.
    CHASKI_FINISH_NONE = 0,
    /// The model wrote an end token, or the constraint allows nothing more.
    CHASKI_FINISH_END = 1,
    /// It wrote a stop string or a stop token.
    CHASKI_FINISH_STOP = 2,
    /// It reached "max_tokens", or filled the context.
    CHASKI_FINISH_LENGTH = 3,
    /// The callback stopped it.
    CHASKI_FINISH_CANCELLED = 4,
    /// It failed.
    CHASKI_FINISH_ERROR = 5,
}

/// A reply so far. The fields from `cached_tokens` on are 0 unless it ran to its own end.
#[repr(C)]
pub struct ChaskiSummary {
    /// Its text.
    pub text: *const c_char,
    /// That text's bytes, without the NUL after it.
    pub text_length: usize,
    /// Its tokens, an end token included.
    pub tokens: *const u32,
    /// How many.
    pub token_count: usize,
    /// Why it ended.
    pub finish: ChaskiFinish,
    /// The tokens of the prompt as it ran.
    pub prompt_tokens: usize,
    /// The tokens that "truncate" cut from the prompt.
    pub truncated_tokens: usize,
    /// The prompt's tokens that came from the cache.
    pub cached_tokens: usize,
    /// From submitting to the first step.
    pub queued_seconds: f64,
    /// From there to the first token.
    pub prompt_seconds: f64,
    /// From the first token to the last.
    pub generation_seconds: f64,
    /// The seed that repeats it.
    pub seed: u64,
}

impl ChaskiReply {
    pub fn new(stream: Stream) -> Self {
        let (prompt_tokens, truncated_tokens) = (stream.prompt().len(), stream.truncated());
        Self {
            stream: Some(stream),
            text: "\0".into(),
            tokens: Vec::new(),
            top: Vec::new(),
            finish: CHASKI_FINISH_NONE,
            usage: Usage { prompt_tokens, truncated_tokens, ..Usage::default() },
            timings: Timings::default(),
            seed: 0,
        }
    }

    /// The next token, whose pointers last until the one after it.
    pub fn next(&mut self, timeout: Option<Duration>) -> Result<Option<ChaskiToken>> {
        while let Some(stream) = &mut self.stream {
            let event = match timeout {
                Some(timeout) => stream.next_timeout(timeout),
                None => Poll::Ready(stream.next()),
            };
            let Poll::Ready(event) = event else {
                return Err(Failure(ChaskiStatus::CHASKI_TIMEOUT, "no token came in time".into()));
            };
            match event.transpose().inspect_err(|_| self.finish = CHASKI_FINISH_ERROR)? {
                Some(Event::Token(token)) => return Ok(Some(self.add(token))),
                Some(Event::Finish(finish)) => {
                    (self.usage, self.timings, self.seed) = (finish.usage, finish.timings, finish.seed);
                    self.finish = match finish.reason {
                        FinishReason::End => CHASKI_FINISH_END,
                        FinishReason::StopToken(_) | FinishReason::StopString(_) => CHASKI_FINISH_STOP,
                        FinishReason::Length => CHASKI_FINISH_LENGTH,
                    };
                }
                Some(Event::Prompt(_)) => {}
                None => self.stream = None,
            }
        }
        Ok(None)
    }

    pub fn cancel(&mut self) {
        (self.stream, self.finish) = (None, CHASKI_FINISH_CANCELLED);
    }

    fn add(&mut self, token: Token) -> ChaskiToken {
        let start = self.text.len() - 1;
        self.text.insert_str(start, &token.text);
        self.tokens.push(token.id);
        let top = token.logprobs.iter().flat_map(|logprobs| &logprobs.top);
        self.top = top.map(|&(id, logprob)| ChaskiCandidate { id, logprob }).collect();
        let (logit, logprob) = token.logprobs.map_or((f32::NAN, f32::NAN), |own| (own.logit, own.logprob));
        ChaskiToken {
            id: token.id,
            last: token.last,
            count: token.count,
            text: self.text[start..].as_ptr().cast(),
            text_length: token.text.len(),
            logit,
            logprob,
            top: self.top.as_ptr(),
            top_count: self.top.len(),
        }
    }
}

/// Gives the next token, CHASKI_DONE after the last, or CHASKI_TIMEOUT. A negative timeout waits for
/// ever. The token's pointers last until the reply is next read, or freed.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_reply_next(
    reply: Option<&mut ChaskiReply>,
    timeout_ms: i32,
    token: Option<&mut MaybeUninit<ChaskiToken>>,
) -> ChaskiStatus {
    let timeout = timeout_ms.try_into().ok().map(Duration::from_millis);
    give(token, "token", || given(reply, "reply")?.next(timeout)?.ok_or_else(done))
}

/// Gives all that has been read of a reply. Its pointers last until the reply is next read, or freed.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_reply_summary(
    reply: Option<&ChaskiReply>,
    summary: Option<&mut MaybeUninit<ChaskiSummary>>,
) -> ChaskiStatus {
    give(summary, "summary", || {
        let ChaskiReply { text, tokens, finish, usage, timings, seed, .. } = given(reply, "reply")?;
        Ok(ChaskiSummary {
            text: text.as_ptr().cast(),
            text_length: text.len() - 1,
            tokens: tokens.as_ptr(),
            token_count: tokens.len(),
            finish: *finish,
            prompt_tokens: usage.prompt_tokens,
            truncated_tokens: usage.truncated_tokens,
            cached_tokens: usage.cached_tokens,
            queued_seconds: timings.queued.as_secs_f64(),
            prompt_seconds: timings.prompt.as_secs_f64(),
            generation_seconds: timings.generation.as_secs_f64(),
            seed: *seed,
        })
    })
}

/// Frees a reply. If it is still running, its work stops within a step.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_reply_free(reply: Option<Box<ChaskiReply>>) {
    free(reply);
}
