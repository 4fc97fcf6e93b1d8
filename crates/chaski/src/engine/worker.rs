//! The thread that owns a cache and runs its steps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Stats;
use super::stepper::{Settings, Stepper};
use super::task::Task;
use crate::cache::{Blocks, Prefixes};
use crate::device::{Device, ThreadPool};
use crate::scheduler::Job;
use crate::{Error, Model, Result};

/// After this long without work, spare blocks go back to the system.
const LINGER: Duration = Duration::from_secs(1);
/// How often jobs that cannot run are tried again.
const RETRY: Duration = Duration::from_millis(5);

enum Message {
    /// The jobs of one request.
    Request(Vec<Job<Task>>),
    /// Work on the cache, done between two steps.
    Visit(Box<dyn FnOnce(&mut Stepper) + Send>),
    Stop,
}

/// What a worker and its handle share.
#[derive(Default)]
pub(super) struct Status {
    pub stopping: AtomicBool,
    pub stats: Mutex<Stats>,
}

/// The way to a worker's thread, for any number of others.
#[derive(Clone)]
pub(super) struct Inbox(Sender<Message>);

impl Inbox {
    pub fn submit(&self, jobs: Vec<Job<Task>>) -> Result<()> {
        self.0.send(Message::Request(jobs)).map_err(|_| Error::Stopped)
    }

    /// Has `work` run on the worker's thread between two steps. No result comes if the worker stops.
    pub fn post<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Stepper) -> T + Send + 'static,
    ) -> Receiver<T> {
        let (reply, result) = mpsc::channel();
        let visit = move |stepper: &mut Stepper| {
            let value = work(stepper);
            stepper.publish_stats();
            drop(reply.send(value));
        };
        let _ = self.0.send(Message::Visit(Box::new(visit)));
        result
    }

    /// Posts work on the cache, and waits for its result.
    pub fn visit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Blocks<Device>, &mut Prefixes) -> T + Send + 'static,
    ) -> Result<T> {
        let result =
            self.post(|stepper| work(&mut stepper.scheduler.blocks, &mut stepper.scheduler.prefixes));
        result.recv().map_err(|_| Error::Stopped)
    }
}

/// The handle of a worker, which stops when this is dropped.
pub(super) struct Worker {
    pub inbox: Inbox,
    status: Arc<Status>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Worker {
    /// Starts a worker. `pool` is called on its thread, before it allocates anything.
    pub fn spawn(
        model: Model,
        settings: Settings,
        pool: impl FnOnce() -> Result<ThreadPool> + Send + 'static,
    ) -> Result<Self> {
        // The engine counts its requests, which bounds this.
        let (inbox, messages) = mpsc::channel();
        let (report, started) = mpsc::channel();
        let status = Arc::new(Status::default());
        let shared = Arc::clone(&status);
        let work = move || match pool().and_then(|pool| Stepper::new(model, settings, pool, shared)) {
            Ok(stepper) => {
                drop(report.send(Ok(())));
                serve(stepper, &messages);
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new()
            .name("chaski-engine".into())
            .spawn(work)
            .map_err(Error::io("start a thread"))?;
        started.recv().map_err(|_| Error::Stopped)??;
        Ok(Self { inbox: Inbox(inbox), status, thread: Mutex::new(Some(thread)) })
    }

    pub fn stats(&self) -> Stats {
        *self.status.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Breaks off the step in progress, and every later one. Visits still run.
    pub fn interrupt(&self) {
        self.status.stopping.store(true, Ordering::Relaxed);
    }

    /// Interrupts it, and waits for its thread to end.
    pub fn stop(&self) {
        self.interrupt();
        let _ = self.inbox.0.send(Message::Stop);
        if let Some(thread) = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take() {
            // Its panic was reported as it happened, and its streams end with an error.
            let _ = thread.join();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serve(mut stepper: Stepper, inbox: &Receiver<Message>) {
    let (mut patience, mut messages) = (Some(LINGER), Vec::new());
    loop {
        let first = match patience {
            Some(patience) => inbox.recv_timeout(patience),
            None => inbox.recv().map_err(|_| RecvTimeoutError::Disconnected),
        };
        match first {
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) if stepper.is_idle() => {
                stepper.scheduler.blocks.free_spares();
                patience = None;
                continue;
            }
            _ => {}
        }
        // Only those that are here now, or a long transfer could keep the next step waiting.
        messages.extend(first.into_iter().chain(inbox.try_iter()));
        for message in messages.drain(..) {
            match message {
                Message::Request(jobs) => stepper.accept(jobs),
                Message::Visit(visit) => visit(&mut stepper),
                Message::Stop => return,
            }
        }
        patience = Some(match (stepper.turn(), stepper.is_idle()) {
            (_, true) => LINGER,
            (true, false) => Duration::ZERO,
            (false, false) => RETRY,
        });
    }
}
