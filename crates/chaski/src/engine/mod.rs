//! The high level: requests in, streams out, with batching and reuse looked after.

mod embedding;
mod event;
mod generation;
mod inputs;
mod prepare;
mod request;
mod stats;
mod stepper;
mod stream;
mod task;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chaski_models::Pooling;
use chaski_program::KvType;

use self::embedding::PreparedInputs;
pub use self::embedding::{EmbedRequest, Embedding, Pending};
pub use self::event::{Completion, Event, Finish, FinishReason, Logprobs, Timings, Token, Usage};
pub use self::inputs::EmbedInput;
use self::prepare::Prepared;
pub use self::request::{Prompt, Request, Truncate};
pub use self::stats::Stats;
use self::stepper::Settings;
use self::stream::Replies;
pub use self::stream::Stream;
use self::task::{Line, Places, Task};
use self::worker::Worker;
use crate::error::require;
use crate::model::thread_pool;
use crate::scheduler::Job;
use crate::{Error, Model, Result, Workload};

/// Room for this many snapshots is added to the cache of a windowed or recurrent model.
const SNAPSHOTS: usize = 8;

/// An engine's sizes. None of them changes a result.
#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The tokens of cache that all requests share; one request may use them all. By default each
    /// request may reach the model's trained length, as far as memory allows. Memory is taken only
    /// as it fills.
    pub context: Option<usize>,
    /// The most samples that run at once. By default 8 for each thread, from 16 to 64.
    pub parallel: Option<usize>,
    /// How many more requests may wait.
    pub queue: usize,
    /// The most tokens in one pass over the weights.
    pub batch: usize,
    /// How keys and values are stored. This does change results, by its rounding.
    pub kv: KvType,
    /// Threads of its own. By default it shares the model's.
    pub threads: Option<usize>,
    /// The most bytes kept for reuse. By default 1 GiB more than the longest sequence so far.
    pub reuse_bytes: Option<usize>,
    /// About how long a stream may pause while other requests' prompts run.
    pub max_stall: Duration,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            context: None,
            parallel: None,
            queue: 256,
            batch: Workload::DEFAULT_BATCH,
            kv: KvType::default(),
            threads: None,
            reuse_bytes: None,
            max_stall: Duration::from_millis(300),
        }
    }
}

/// Serves many requests at once from one model. A request's result is the same bits whatever
/// else runs beside it and whatever the cache holds.
///
/// Clones share one engine, which stops when the last of them and of its streams is dropped.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    model: Model,
    worker: Worker,
    places: Places,
    context: usize,
    parallel: usize,
    queue: usize,
}

impl Engine {
    /// The most samples that can be set to run at once.
    pub const MAX_PARALLEL: usize = 4096;

    /// An engine that fits itself to the machine.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_options(model, EngineOptions::default())
    }

    /// An engine of given sizes.
    pub fn with_options(model: &Model, options: EngineOptions) -> Result<Self> {
        let threads = options.threads.unwrap_or(model.pool().threads());
        let parallel = options.parallel.unwrap_or(threads.saturating_mul(8).clamp(16, 64));
        let most = Self::MAX_PARALLEL;
        require!((1..=most).contains(&parallel), "parallel must be from 1 to {most}, not {parallel}");

        let (info, spare) = (model.info(), model.spare_memory());
        // One sequence must fit, with the copy that it writes while a snapshot shares its blocks.
        let one = Workload { context: 0, sequences: 2, batch: options.batch, kv: options.kv };
        let context = model.fit_context(options.context, one, spare)?;
        let is_capped = options.context.or(info.options().context).is_some();
        let workload = Workload {
            context: if is_capped { context } else { context.saturating_mul(parallel) },
            sequences: parallel + if info.needs_snapshots() { SNAPSHOTS } else { 1 },
            batch: options.batch.min(context),
            ..one
        };
        let memory = (spare / 4 * 3).max(info.estimate(&Workload { context, ..one }).cache);
        let settings = Settings {
            workload,
            memory,
            parallel,
            reuse_bytes: options.reuse_bytes,
            max_stall: options.max_stall,
        };

        let shared_pool = model.pool().clone();
        let worker = Worker::spawn(model.clone(), settings, move || {
            options.threads.map_or(Ok(shared_pool), thread_pool)
        })?;
        let (context, queue) = (info.longest_sequence(context), options.queue);
        Ok(Self(Arc::new(Shared {
            model: model.clone(),
            worker,
            places: Places::default(),
            context,
            parallel,
            queue,
        })))
    }

    /// Checks and queues a request. It tokenizes on this thread, and never waits for the model.
    pub fn submit(&self, request: Request) -> Result<Stream> {
        let prepared = Prepared::new(self.model(), self.context(), request)?;
        let samples = prepared.samples();
        let ends_a_job = |event: &Event| matches!(event, Event::Finish(_));
        let replies = self.enqueue(samples, ends_a_job, |line| prepared.jobs(self.model(), line))?;
        Ok(Stream { replies, prompt: prepared.prompt, truncated: prepared.truncated, samples })
    }

    /// Runs a request for one sample to its end.
    pub fn generate(&self, request: Request) -> Result<Completion> {
        require!(request.samples == 1, "generate gives one sample: submit a request for {}", request.samples);
        self.submit(request)?.completions()?.pop().ok_or(Error::Stopped)
    }

    /// Checks and queues inputs to embed. Many go in each step, without padding.
    pub fn embed(&self, request: EmbedRequest) -> Result<Pending> {
        let inputs = PreparedInputs::new(self.model(), self.context(), request)?;
        let embeddings = vec![Embedding::default(); inputs.len()];
        Ok(Pending { replies: self.enqueue(inputs.len(), |_| true, |line| inputs.jobs(line))?, embeddings })
    }

    /// Scores each document against a query. The raw score is the first of each result's values.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>], truncate: bool) -> Result<Pending> {
        let inputs =
            documents.iter().map(|document| EmbedInput::Texts(query.into(), document.as_ref().into()));
        self.embed(EmbedRequest { pooling: Some(Pooling::Rank), truncate, ..EmbedRequest::new(inputs) })
    }

    fn enqueue<T>(
        &self,
        count: usize,
        ends_a_job: fn(&T) -> bool,
        jobs: impl FnOnce(&Line<T>) -> Vec<Job<Task>>,
    ) -> Result<Replies<T>> {
        let Shared { places, worker, parallel, queue, .. } = &*self.0;
        let (line, receiver) =
            places.open(parallel.saturating_add(*queue)).ok_or(Error::QueueFull { limit: *queue })?;
        worker.submit(jobs(&line))?;
        Ok(Replies::new(receiver, self.clone(), count, ends_a_job))
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.0.model
    }

    /// The most tokens in one request's prompt and reply together.
    pub fn context(&self) -> usize {
        self.0.context
    }

    /// The most samples that run at once.
    pub fn parallel(&self) -> usize {
        self.0.parallel
    }

    /// Its figures as of the last step.
    pub fn stats(&self) -> Stats {
        self.0.worker.stats()
    }

    /// Forgets all that is kept in memory for reuse, and gives that memory back.
    pub fn clear_cache(&self) -> Result<()> {
        self.0.worker.visit(|blocks, prefixes| {
            prefixes.clear(blocks);
            blocks.free_spares();
        })
    }

    /// Stops within an op, for all clones. Open streams and later requests get [`Error::Stopped`].
    pub fn shutdown(&self) {
        self.0.worker.stop();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("model", self.model())
            .field("context", &self.context())
            .finish_non_exhaustive()
    }
}
