//! Error codes, their messages, and the guard that no panic passes.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use chaski::{Error, ErrorKind};

use self::ChaskiStatus::*;

/// How a call went.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChaskiStatus {
    /// It worked.
    CHASKI_OK = 0,
    /// There are no more tokens. This is no error.
    CHASKI_DONE = 1,
    /// No token came in time. This is no error.
    CHASKI_TIMEOUT = 2,
    /// An argument or an option makes no sense, or is past a limit.
    CHASKI_INVALID = 3,
    /// The buffer is too small, and `needed` says by how much.
    CHASKI_SHORT_BUFFER = 4,
    /// Nothing is at the model's path.
    CHASKI_MISSING_MODEL = 5,
    /// A model or an adapter is damaged, unknown, or cannot be found or downloaded.
    CHASKI_BAD_MODEL = 6,
    /// This model or system cannot do what was asked.
    CHASKI_UNSUPPORTED = 7,
    /// The input does not fit in the context.
    CHASKI_TOO_LONG = 8,
    /// There is not enough memory, or room in the cache.
    CHASKI_OUT_OF_MEMORY = 9,
    /// The device cannot take the model, or was lost.
    CHASKI_DEVICE = 10,
    /// The engine's queue is full, or the context is in another call. Try again later.
    CHASKI_BUSY = 11,
    /// The abort callback stopped a step, or the engine was shut down.
    CHASKI_STOPPED = 12,
    /// Saved state is cut, damaged or another model's. The context is as it was.
    CHASKI_BAD_STATE = 13,
    /// The system refused to read or write.
    CHASKI_IO = 14,
    /// The work itself failed: the model computed NaN, or the library has a bug.
    CHASKI_FAILED = 15,
}

/// Any outcome but `CHASKI_OK`.
pub struct Failure(pub ChaskiStatus, pub String);

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub fn invalid(message: impl ToString) -> Failure {
    Failure(CHASKI_INVALID, message.to_string())
}

pub fn done() -> Failure {
    Failure(CHASKI_DONE, "there are no more tokens".into())
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.kind() {
            ErrorKind::MissingModel => CHASKI_MISSING_MODEL,
            ErrorKind::BadModel => CHASKI_BAD_MODEL,
            ErrorKind::Invalid => CHASKI_INVALID,
            ErrorKind::Unsupported => CHASKI_UNSUPPORTED,
            ErrorKind::TooLong => CHASKI_TOO_LONG,
            ErrorKind::OutOfMemory => CHASKI_OUT_OF_MEMORY,
            ErrorKind::Device => CHASKI_DEVICE,
            ErrorKind::QueueFull => CHASKI_BUSY,
            ErrorKind::Stopped => CHASKI_STOPPED,
            ErrorKind::BadState => CHASKI_BAD_STATE,
            ErrorKind::Io => CHASKI_IO,
            ErrorKind::Failed => CHASKI_FAILED,
        };
        Self(status, error.to_string())
    }
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs the body of a C function.
pub fn guard(body: impl FnOnce() -> Result) -> ChaskiStatus {
    crate::log::start();
    let Err(Failure(status, message)) = Error::catch_panic(body).unwrap_or_else(|panic| Err(panic.into()))
    else {
        return CHASKI_OK;
    };
    // The place is gone if a destructor calls us while its thread ends.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

pub fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// Why this thread's last call that did not return CHASKI_OK did not. It is never NULL, and lasts
/// until the next such call.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
