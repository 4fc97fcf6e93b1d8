//! Waiting without the GIL: on this thread, where Ctrl-C still works, or in an event loop.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::logging;
use crate::owned::lock;

/// How soon Ctrl-C is noticed.
pub const PATIENCE: Duration = Duration::from_millis(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls until there is a result, or a signal's handler raises.
pub fn block_on<T: Send>(
    py: Python<'_>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T> + Send,
) -> PyResult<T> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        let polled = py.detach(|| {
            let deadline = Instant::now() + PATIENCE;
            loop {
                let polled = poll(&mut Context::from_waker(&waker));
                match deadline.checked_duration_since(Instant::now()) {
                    Some(left) if polled.is_pending() => thread::park_timeout(left),
                    _ => return polled,
                }
            }
        });
        logging::deliver(py)?;
        match polled {
            Poll::Ready(result) => return Ok(result),
            Poll::Pending => py.check_signals()?,
        }
    }
}

/// Does long work on another thread. After Ctrl-C its flag is set, and nobody waits for it to end.
pub fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&AtomicBool) -> T + Send + 'static,
) -> PyResult<T> {
    logging::start();
    let (sender, receiver) = mpsc::channel();
    let (abandoned, caller) = (Arc::new(AtomicBool::new(false)), thread::current());
    let flag = Arc::clone(&abandoned);
    let worker = thread::Builder::new().name("chaski-python".into()).spawn(move || {
        drop(sender.send(work(&flag)));
        caller.unpark();
    })?;
    let result = block_on(py, move |_| match receiver.try_recv() {
        Err(TryRecvError::Empty) => Poll::Pending,
        received => Poll::Ready(received),
    });
    abandoned.store(true, Ordering::Relaxed);
    Ok(result?.unwrap_or_else(|_| resume_unwind(worker.join().expect_err("only a panic sends nothing"))))
}

/// A thread that calls Python's callbacks for an engine, whose own must never wait for the GIL.
#[derive(Clone)]
pub struct Courier(Sender<Py<PyAny>>);

struct Errand {
    callback: Mutex<Option<Py<PyAny>>>,
    courier: Courier,
}

impl Wake for Errand {
    fn wake(self: Arc<Self>) {
        if let Some(callback) = lock(&self.callback).take() {
            let _ = self.courier.0.send(callback);
        }
    }
}

impl Courier {
    pub fn start() -> PyResult<Self> {
        let (sender, callbacks) = mpsc::channel::<Py<PyAny>>();
        thread::Builder::new().name("chaski-asyncio".into()).spawn(move || {
            while let Ok(first) = callbacks.recv() {
                Python::try_attach(|py| {
                    for callback in [first].into_iter().chain(callbacks.try_iter()) {
                        // It fails only if its loop has closed, and then nobody is waiting.
                        let _ = callback.call0(py);
                    }
                });
            }
        })?;
        Ok(Self(sender))
    }

    /// Blocks until `poll` is ready; or, given `wake`, polls once and has that called when to try again.
    pub fn wait<T: Send>(
        &self,
        py: Python<'_>,
        wake: Option<Py<PyAny>>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T> + Send,
    ) -> PyResult<Poll<T>> {
        let Some(callback) = wake else { return block_on(py, poll).map(Poll::Ready) };
        let errand = Errand { callback: Mutex::new(Some(callback)), courier: self.clone() };
        logging::deliver(py)?;
        Ok(poll(&mut Context::from_waker(&Waker::from(Arc::new(errand)))))
    }
}
