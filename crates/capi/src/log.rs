//! Where the library's log goes. It has its own copy of `tracing`, so no other is disturbed.

use std::ffi::{c_char, c_void};
use std::io::{self, Write};
use std::sync::{LazyLock, PoisonError, RwLock};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use self::ChaskiLogLevel::*;
use crate::args::{UserData, string};
use crate::status::{ChaskiStatus, c_string, guard, invalid};

/// How much a line of the log matters.
#[repr(C)]
pub enum ChaskiLogLevel {
    /// Something failed.
    CHASKI_LOG_ERROR = 1,
    /// Something is slow or doubtful, such as a context past the trained length.
    CHASKI_LOG_WARN = 2,
    /// What is being done.
    CHASKI_LOG_INFO = 3,
    /// Details.
    CHASKI_LOG_DEBUG = 4,
}

/// Called with each line, on any thread and perhaps on several at once. It must not call the library.
pub type ChaskiLogCallback =
    Option<unsafe extern "C" fn(level: ChaskiLogLevel, message: *const c_char, user_data: *mut c_void)>;

struct Sink {
    wanted: Targets,
    callback: ChaskiLogCallback,
    user_data: UserData,
}

static SINK: LazyLock<RwLock<Sink>> = LazyLock::new(|| {
    // Nothing else in this library sets one.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Forward));
    let asked = std::env::var("CHASKI_LOG").ok().filter(|value| !value.is_empty());
    let wanted = asked.and_then(|value| value.parse().ok()).unwrap_or_default();
    RwLock::new(Sink { wanted, callback: None, user_data: UserData::new(std::ptr::null_mut()) })
});

/// Starts the log as the environment says, unless it has been started.
pub fn start() {
    LazyLock::force(&SINK);
}

struct Forward;

impl<S: Subscriber> Layer<S> for Forward {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (sink, level) = (SINK.read().unwrap_or_else(PoisonError::into_inner), *event.metadata().level());
        let mut line = String::new();
        if !sink.wanted.would_enable(event.metadata().target(), &level)
            || DefaultFields::new().format_fields(Writer::new(&mut line), event).is_err()
        {
            return;
        }
        let Some(callback) = sink.callback else {
            let _ = writeln!(io::stderr(), "chaski: {level} {line}");
            return;
        };
        let level = match level {
            Level::ERROR => CHASKI_LOG_ERROR,
            Level::WARN => CHASKI_LOG_WARN,
            Level::INFO => CHASKI_LOG_INFO,
            _ => CHASKI_LOG_DEBUG,
        };
        // SAFETY: its owner keeps the callback and its data valid until they are replaced.
        unsafe { callback(level, c_string(&line).as_ptr(), sink.user_data.get()) };
    }
}

/// Logs at `level` ("off", "error", "warn", "info" or "debug") to a callback, or with NULL to
/// standard error. Until then the level is CHASKI_LOG's, or "off". Once this returns, an earlier
/// callback is no longer running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_set_log(
    level: *const c_char,
    callback: ChaskiLogCallback,
    user_data: *mut c_void,
) -> ChaskiStatus {
    guard(|| {
        let level: LevelFilter = string(level, "level")?.parse().map_err(invalid)?;
        let sink = Sink {
            wanted: Targets::new().with_default(level),
            callback,
            user_data: UserData::new(user_data),
        };
        *SINK.write().unwrap_or_else(PoisonError::into_inner) = sink;
        Ok(())
    })
}
