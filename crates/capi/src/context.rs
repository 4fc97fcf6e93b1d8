//! One sequence, in the caller's hands.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, TryLockError};

use chaski::options::Options;
use chaski::{Context, PausedSteps, SequenceId};

use crate::adapter::{ChaskiScaledAdapter, adapter_set};
use crate::args::{Buffer, UserData, array, create, give, given};
use crate::model::ChaskiModel;
use crate::options::{ChaskiOptions, read_adapted};
use crate::sampler::ChaskiSampler;
use crate::status::ChaskiStatus::{CHASKI_BUSY, CHASKI_FAILED};
use crate::status::{ChaskiStatus, Failure, Result, done, free, guard, invalid};

/// The one that steps use.
const SEQUENCE: SequenceId = 0;

/// One sequence of tokens and its cache. It takes one call at a time, and answers another with
/// CHASKI_BUSY. For many sequences at once, use an engine.
pub struct ChaskiContext(Mutex<Held>);

pub struct Held {
    pub context: Context,
    steps: Option<PausedSteps>,
}

impl Held {
    /// The context, for a change that steps cannot go on after.
    fn without_steps(&mut self) -> &mut Context {
        if let Some(steps) = self.steps.take() {
            steps.resume(&mut self.context).end();
        }
        &mut self.context
    }

    /// Does `change`, and ends any steps unless it failed.
    pub fn change(&mut self, change: impl FnOnce(&mut Context) -> chaski::Result<()>) -> Result {
        change(&mut self.context)?;
        self.without_steps();
        Ok(())
    }
}

pub fn hold(context: Option<&ChaskiContext>) -> Result<MutexGuard<'_, Held>> {
    given(context, "context")?.0.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Failure(CHASKI_BUSY, "the context is in another call".into()),
        TryLockError::Poisoned(_) => Failure(CHASKI_FAILED, "the context failed earlier: free it".into()),
    })
}

/// The work that a context has done since it was made, or since chaski_context_start.
#[repr(C)]
pub struct ChaskiCounters {
    /// How long the model took to load.
    pub load_seconds: f64,
    /// Tokens that ran several at a time.
    pub prompt_tokens: usize,
    /// Their time.
    pub prompt_seconds: f64,
    /// Tokens that ran one at a time.
    pub generated_tokens: usize,
    /// Their time.
    pub generation_seconds: f64,
}

/// Asked between a step's ops, on the thread that called. `true` ends the call with CHASKI_STOPPED.
pub type ChaskiAbortCallback = Option<unsafe extern "C" fn(user_data: *mut c_void) -> bool>;

/// Makes a context, with the options of a context.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_context_new(
    model: Option<&ChaskiModel>,
    options: Option<&ChaskiOptions>,
    context: Option<&mut MaybeUninit<*mut ChaskiContext>>,
) -> ChaskiStatus {
    create(context, "context", || {
        let (sizes, adapters) = read_adapted(options, Options::context)?;
        let mut context = Context::with_options(&given(model, "model")?.0, sizes)?;
        context.set_adapters(adapters.unwrap_or_default())?;
        Ok(ChaskiContext(Mutex::new(Held { context, steps: None })))
    })
}

/// Gives the most tokens that a context holds.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_context_size(
    context: Option<&ChaskiContext>,
    size: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    give(size, "size", || Ok(hold(context)?.context.sequence_context()))
}

/// Gives a context threads of its own: so many for prompts, and so many for single tokens.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_context_set_threads(
    context: Option<&ChaskiContext>,
    prompt: usize,
    generation: usize,
) -> ChaskiStatus {
    guard(|| Ok(hold(context)?.context.set_threads(prompt, generation)?))
}

/// Chooses the adapters of later tokens. A count of 0 is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_context_set_adapters(
    context: Option<&ChaskiContext>,
    adapters: *const ChaskiScaledAdapter,
    count: usize,
) -> ChaskiStatus {
    guard(|| Ok(hold(context)?.context.set_adapters(adapter_set(adapters, count)?)?))
}

/// Sets the callback that can stop a long call. NULL removes it. A stopped chaski_context_evaluate
/// leaves the sequence as it was. After a stopped start or step, start again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_context_set_abort(
    context: Option<&ChaskiContext>,
    callback: ChaskiAbortCallback,
    user_data: *mut c_void,
) -> ChaskiStatus {
    guard(|| {
        let (context, user_data) = (&mut hold(context)?.context, UserData::new(user_data));
        match callback {
            Some(callback) => context.set_abort_hook(move || callback(user_data.get())),
            None => context.clear_hooks(),
        }
        Ok(())
    })
}

/// Drops the tokens from `position` on, runs `tokens` there, and gives the last one's logits. They
/// last until the context next changes. It ends any steps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_context_evaluate(
    context: Option<&ChaskiContext>,
    position: u32,
    tokens: *const u32,
    count: usize,
    logits: Option<&mut MaybeUninit<*const f32>>,
    logit_count: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    give(logits, "logits", || {
        let (tokens, logit_count) = (array(tokens, count, "tokens")?, given(logit_count, "logit_count")?);
        let mut held = hold(context)?;
        let context = held.without_steps();
        context.set_sampler(SEQUENCE, None);
        let row = context.evaluate(SEQUENCE, position, tokens)?;
        logit_count.write(row.len());
        Ok(row.as_ptr())
    })
}

/// Gives the tokens that a context holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_context_tokens(
    context: Option<&ChaskiContext>,
    tokens: *mut u32,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    guard(|| Buffer::new(tokens, capacity, needed, "tokens")?.fill(hold(context)?.context.tokens(SEQUENCE)))
}

/// Starts afresh from a prompt of any length, for chaski_context_step. A NULL sampler is greedy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_context_start(
    context: Option<&ChaskiContext>,
    prompt: *const u32,
    count: usize,
    sampler: Option<&ChaskiSampler>,
) -> ChaskiStatus {
    guard(|| {
        let (prompt, mut held) = (array(prompt, count, "prompt")?, hold(context)?);
        let context = held.without_steps();
        context.set_sampler(SEQUENCE, sampler.map(|sampler| sampler.0.clone()));
        let steps = context.start(prompt)?.pause();
        held.steps = Some(steps);
        Ok(())
    })
}

/// Gives the next token. After an end token, or when the context is full, it returns CHASKI_DONE.
/// The context holds the token only from the next step on. A step that fails ends the steps.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_context_step(
    context: Option<&ChaskiContext>,
    token: Option<&mut MaybeUninit<u32>>,
) -> ChaskiStatus {
    give(token, "token", || {
        let held = &mut *hold(context)?;
        let paused = held.steps.take().ok_or_else(|| invalid("no steps have been started"))?;
        let mut steps = paused.resume(&mut held.context);
        let token = steps.step()?;
        held.steps = Some(steps.pause());
        token.ok_or_else(done)
    })
}

/// Ends any steps, and gives the counts and times.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_context_end(
    context: Option<&ChaskiContext>,
    counters: Option<&mut MaybeUninit<ChaskiCounters>>,
) -> ChaskiStatus {
    give(counters, "counters", || {
        let counters = hold(context)?.without_steps().counters();
        Ok(ChaskiCounters {
            load_seconds: counters.load_time.as_secs_f64(),
            prompt_tokens: counters.prompt_tokens,
            prompt_seconds: counters.prompt_time.as_secs_f64(),
            generated_tokens: counters.generated_tokens,
            generation_seconds: counters.generation_time.as_secs_f64(),
        })
    })
}

/// Frees a context, which must be in no call.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_context_free(context: Option<Box<ChaskiContext>>) {
    free(context);
}
