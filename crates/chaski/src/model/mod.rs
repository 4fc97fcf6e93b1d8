//! A model: first what its files say, then its weights in memory.

mod head;
mod info;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chaski_formats::Mix;
use chaski_text::{ChatTemplate, Tokenizer};

pub use self::head::Head;
pub use self::info::ModelInfo;
use crate::device::{ThreadPool, Weights};
use crate::error::require;
use crate::{Error, Result, Sampler, Sampling, Workload, system};

/// How a model is opened and loaded.
#[derive(Clone, Debug)]
pub struct ModelOptions {
    /// Map the files (the default) instead of reading them. Only a mapped model can run when it
    /// is larger than memory.
    pub mmap: bool,
    /// Keep the weights from being swapped out.
    pub mlock: bool,
    /// Convert unquantised weights to this type while loading.
    pub quantize: Option<Mix>,
    /// The default size of its contexts and engines, and what LongRoPE's factors are chosen by.
    /// By default, the trained length where memory allows.
    pub context: Option<usize>,
    /// Threads for loading, and for the contexts and engines that name none. By default, one for
    /// each physical core that the process may use.
    pub threads: Option<usize>,
    /// Jinja source that replaces the model's own chat template.
    pub chat_template: Option<String>,
    /// The bytes that the weights and one context or engine may take. By default, what is free.
    pub memory: Option<usize>,
    /// Keep a copy of the weights on each NUMA node, for the workers that are pinned there.
    pub copy_per_node: bool,
    /// The prediction head to load with it.
    pub head: Head,
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self {
            mmap: true,
            mlock: false,
            quantize: None,
            context: None,
            threads: None,
            chat_template: None,
            memory: None,
            copy_per_node: false,
            head: Head::default(),
        }
    }
}

/// A loaded model. It is immutable, and its clones share everything.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    info: ModelInfo,
    tokenizer: Arc<Tokenizer>,
    chat_template: Option<ChatTemplate>,
    weights: Weights,
    /// The bytes of weights that cannot be paged out to their file.
    resident_bytes: usize,
    pool: ThreadPool,
    load_time: Duration,
}

/// The most threads in a pool.
const MAX_THREADS: usize = 1024;

pub(crate) fn thread_pool(threads: usize) -> Result<ThreadPool> {
    require!((1..=MAX_THREADS).contains(&threads), "threads must be from 1 to {MAX_THREADS}, not {threads}");
    Ok(ThreadPool::new(threads))
}

impl Model {
    /// Loads a GGUF file, a Hugging Face folder or a hub name `owner/repo[:QUANT]`.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(model, &ModelOptions::default())
    }

    /// [`Self::load`], with options.
    pub fn load_with(model: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        ModelInfo::open_with(model, options)?.load()
    }

    fn from_info(info: ModelInfo) -> Result<Self> {
        let began = Instant::now();
        let options = info.options();
        let mut smallest = info.estimate(&Workload::new(1));
        let nodes = options.copy_per_node.then(system::Topology::detect);
        smallest.model *= nodes.as_ref().map_or(1, |topology| topology.nodes().len());
        let (needed, available) =
            (smallest.model + smallest.cache + smallest.compute, free_memory(options, 0));
        let fits = needed <= available;
        if !fits {
            let error = Error::DoesNotFit { what: "the model".into(), needed, available };
            if !options.mmap
                || options.mlock
                || options.quantize.is_some()
                || options.memory.is_some()
                || options.copy_per_node
            {
                return Err(error);
            }
            tracing::warn!("{error}, so its weights will be read from disk as they are used, which is slow");
        }

        let tokenizer = Arc::new(Tokenizer::load(info.files())?);
        let chat_template = match info.chat_template(&tokenizer) {
            // A model can still complete text without its own template.
            Err(error) if options.chat_template.is_none() => {
                tracing::warn!("{error}");
                None
            }
            loaded => loaded?,
        };
        let pool = thread_pool(options.threads.unwrap_or_else(system::default_threads))?;
        let weights = match nodes {
            Some(topology) => Weights::load_on_each_node(info.program(), options.mlock, &topology)?,
            None => Weights::load(info.program(), options.mlock, fits, &pool)?,
        };
        info.files().check_reads()?;
        let resident_bytes = if fits { smallest.model } else { 0 };
        let load_time = began.elapsed();
        Ok(Self(Arc::new(Loaded {
            info,
            tokenizer,
            chat_template,
            weights,
            resident_bytes,
            pool,
            load_time,
        })))
    }

    /// What its files say about it.
    pub fn info(&self) -> &ModelInfo {
        &self.0.info
    }

    /// Its tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// Its chat template, or the one that replaced it.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.0.chat_template.as_ref()
    }

    /// The sampling settings that its files give, with [`Sampling::default`] for the rest.
    pub fn sampling(&self) -> Sampling {
        self.sampling_over(Sampling::default())
    }

    /// The sampling settings that its files give, with `usual` for the rest.
    pub fn sampling_over(&self, usual: Sampling) -> Sampling {
        let given = &self.info().description().sampling;
        Sampling {
            temperature: given.temperature.unwrap_or(usual.temperature),
            top_k: given.top_k.unwrap_or(usual.top_k),
            top_p: given.top_p.unwrap_or(usual.top_p),
            min_p: given.min_p.unwrap_or(usual.min_p),
            typical_p: given.typical_p.unwrap_or(usual.typical_p),
            repetition_penalty: given.repetition_penalty.unwrap_or(usual.repetition_penalty),
            penalty_last_n: given.penalty_last_n.unwrap_or(usual.penalty_last_n),
            ..usual
        }
    }

    /// A sampler over its vocabulary.
    pub fn sampler(&self, settings: Sampling) -> Result<Sampler> {
        Ok(Sampler::new(settings, self.0.tokenizer.clone())?)
    }

    /// The threads that its contexts and engines share, unless they are given their own.
    pub fn pool(&self) -> &ThreadPool {
        &self.0.pool
    }

    /// Names what it runs on, such as `CPU (avx2)`.
    pub fn device(&self) -> String {
        self.0.weights.device_name()
    }

    /// How long its tokenizer and weights took to load.
    pub fn load_time(&self) -> Duration {
        self.0.load_time
    }

    pub(crate) fn weights(&self) -> &Weights {
        &self.0.weights
    }

    /// The bytes that a new context or engine may take.
    pub(crate) fn spare_memory(&self) -> usize {
        free_memory(self.info().options(), self.0.resident_bytes)
    }

    /// The context to use: the one asked for if it fits in `memory`, or else the trained length,
    /// halved until it fits with room to spare.
    pub(crate) fn fit_context(&self, asked: Option<usize>, shape: Workload, memory: usize) -> Result<usize> {
        let needs = |context| {
            let estimate = self.info().estimate(&Workload { context, ..shape });
            estimate.cache.saturating_add(estimate.compute)
        };
        require!(shape.batch > 0, "the batch must hold at least 1 token");
        let trained = self.info().description().trained_context;
        let context = asked.or(self.info().options().context).unwrap_or_else(|| {
            let halves = std::iter::successors(Some(trained.max(1)), |&context| {
                (context > 512).then_some(context / 2)
            });
            halves
                .clone()
                .find(|&context| needs(context) <= memory / 4 * 3)
                .or(halves.last())
                .unwrap_or(trained)
        });
        require!(context > 0, "the context must hold at least 1 token");
        if needs(context) > memory {
            let what = format!("a context of {context} tokens");
            return Err(Error::DoesNotFit { what, needed: needs(context), available: memory });
        }
        if self.info().longest_sequence(context) > trained {
            tracing::warn!(
                "the model was trained on {trained} tokens, so sequences past that may lose quality"
            );
        }
        Ok(context)
    }
}

pub(crate) fn free_memory(options: &ModelOptions, taken: usize) -> usize {
    let free = || usize::try_from(system::available_memory()).unwrap_or(usize::MAX);
    options.memory.map_or_else(free, |allowed| allowed.saturating_sub(taken))
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(self.info()).finish()
    }
}
