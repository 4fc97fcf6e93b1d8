//! Engines, and the requests that generate on them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use chaski::{Engine, EngineOptions, Message, Prompt, Request};

use crate::args::{array, create, give, given, string};
use crate::model::ChaskiModel;
use crate::options::{ChaskiOptions, read_adapted};
use crate::reply::{ChaskiReply, ChaskiToken};
use crate::status::{ChaskiStatus, Result, free, guard, invalid};

/// Workers that take requests from any number of threads, batch them and reuse their prefixes.
pub struct ChaskiEngine(pub Engine);

/// One message of a chat. Control tokens that it spells stay text.
#[repr(C)]
pub struct ChaskiMessage {
    /// "system", "developer", "user", "assistant" or "tool".
    pub role: *const c_char,
    /// Its text.
    pub content: *const c_char,
}

/// What a model continues. Set one of the three, and zero the rest.
#[repr(C)]
pub struct ChaskiPrompt {
    /// Plain text. BOS is added if the model wants it, and spelled control tokens are parsed.
    pub text: *const c_char,
    /// Token ids, used as they are.
    pub tokens: *const u32,
    /// How many.
    pub token_count: usize,
    /// A chat, which goes through the model's template.
    pub messages: *const ChaskiMessage,
    /// How many.
    pub message_count: usize,
}

/// Called with each token, on the thread that called chaski_generate. `false` stops the reply. The
/// token lasts until the callback returns.
pub type ChaskiTokenCallback =
    Option<unsafe extern "C" fn(token: *const ChaskiToken, user_data: *mut c_void) -> bool>;

unsafe fn read_message((index, message): (usize, &ChaskiMessage)) -> Result<Message> {
    let name = |field| format!("messages[{index}].{field}");
    let role = serde_json::from_value(string(message.role, &name("role"))?.into());
    let role = role.map_err(|error| invalid(format_args!("{}: {error}", name("role"))))?;
    Ok(Message::new(role, string(message.content, &name("content"))?))
}

unsafe fn submit(
    engine: Option<&ChaskiEngine>,
    prompt: Option<&ChaskiPrompt>,
    options: Option<&ChaskiOptions>,
) -> Result<ChaskiReply> {
    let (engine, prompt) = (&given(engine, "engine")?.0, given(prompt, "prompt")?);
    let model = engine.model();
    let plain = |prompt: Prompt| read_adapted(options, |options| options.request(model, prompt));
    let tokens = array(prompt.tokens, prompt.token_count, "tokens")?;
    let messages = array(prompt.messages, prompt.message_count, "messages")?;
    let (request, adapters) = match (prompt.text.is_null(), tokens, messages) {
        (false, [], []) => plain(string(prompt.text, "text")?.into())?,
        (true, [_, ..], []) => plain(tokens.to_vec().into())?,
        (true, [], [_, ..]) => {
            let messages = messages.iter().enumerate().map(|one| read_message(one)).collect::<Result<_>>()?;
            read_adapted(options, |options| Ok(options.chat_request(model, messages)?.0))?
        }
        _ => return Err(invalid("a prompt must have exactly one of text, tokens and messages")),
    };
    if request.samples != 1 || request.prompt_logprobs.is_some() {
        return Err(invalid("a reply in C has no place for \"n\" or \"prompt_logprobs\""));
    }
    Ok(ChaskiReply::new(engine.submit(Request { adapters, ..request })?))
}

/// Starts an engine, with the options of an engine.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_engine_new(
    model: Option<&ChaskiModel>,
    options: Option<&ChaskiOptions>,
    engine: Option<&mut MaybeUninit<*mut ChaskiEngine>>,
) -> ChaskiStatus {
    create(engine, "engine", || {
        let model = &given(model, "model")?.0;
        let (sizes, adapters) = read_adapted(options, |options| options.engine(model))?;
        let adapters = adapters.unwrap_or_default();
        Ok(ChaskiEngine(Engine::with_options(model, EngineOptions { adapters, ..sizes })?))
    })
}

/// Gives the most tokens in one request's prompt and reply together.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_engine_context(
    engine: Option<&ChaskiEngine>,
    size: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    give(size, "size", || Ok(given(engine, "engine")?.0.context()))
}

/// Runs a request to its end, with the options of a request. `callback` may be NULL, and so may
/// `reply`. A reply that the callback stops is no error, and holds what had come by then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_generate(
    engine: Option<&ChaskiEngine>,
    prompt: Option<&ChaskiPrompt>,
    options: Option<&ChaskiOptions>,
    callback: ChaskiTokenCallback,
    user_data: *mut c_void,
    reply: Option<&mut MaybeUninit<*mut ChaskiReply>>,
) -> ChaskiStatus {
    let run = || {
        let mut reply = submit(engine, prompt, options)?;
        while let Some(token) = reply.next(None)? {
            if callback.is_some_and(|callback| !callback(&token, user_data)) && !token.last {
                reply.cancel();
            }
        }
        Ok(reply)
    };
    if reply.is_some() { create(reply, "reply", run) } else { guard(|| run().map(drop)) }
}

/// Queues a request and returns at once, for chaski_reply_next. Requests run together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_submit(
    engine: Option<&ChaskiEngine>,
    prompt: Option<&ChaskiPrompt>,
    options: Option<&ChaskiOptions>,
    reply: Option<&mut MaybeUninit<*mut ChaskiReply>>,
) -> ChaskiStatus {
    create(reply, "reply", || submit(engine, prompt, options))
}

/// Stops an engine's workers, from any thread. Open and later requests get CHASKI_STOPPED.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_engine_shutdown(engine: Option<&ChaskiEngine>) -> ChaskiStatus {
    guard(|| given(engine, "engine").map(|engine| engine.0.shutdown()))
}

/// Frees an engine. Its workers stop when its replies have ended or been freed.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_engine_free(engine: Option<Box<ChaskiEngine>>) {
    free(engine);
}
