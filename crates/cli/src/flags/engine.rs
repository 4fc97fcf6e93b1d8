//! How requests are batched and cached.

use std::num::NonZero;

use anyhow::Result;
use chaski::{ContextOptions, Engine, EngineOptions, KvType, ModelInfo};
use clap::Args;

use super::{Count, ModelFlags};

/// The size of a step and the form of the cache.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Engine")]
pub struct CacheFlags {
    /// The most tokens in one pass over the weights
    #[arg(short, long, value_name = "N", aliases = ["ub", "ubatch-size"])]
    pub batch_size: Option<NonZero<usize>>,

    /// How keys and values are stored: f16 or q8_0
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = kv_type)]
    #[arg(aliases = ["ctk", "ctv", "cache-type-k", "cache-type-v"])]
    pub cache_type: KvType,
}

fn kv_type(name: &str) -> Result<KvType, &'static str> {
    match name.to_ascii_lowercase().as_str() {
        "f16" => Ok(KvType::F16),
        "q8_0" => Ok(KvType::Q8_0),
        _ => Err("the choices are f16 and q8_0"),
    }
}

impl CacheFlags {
    /// For a low-level context whose sequences hold `context` tokens.
    pub fn context_options(&self, context: usize) -> ContextOptions {
        let defaults = ContextOptions::default();
        let batch = self.batch_size.map_or(defaults.batch, NonZero::get);
        ContextOptions { context: Some(context), batch, kv: self.cache_type, ..defaults }
    }
}

/// All that it takes to start an engine, but for the model's name.
#[derive(Args, Clone, Debug)]
pub struct EngineFlags {
    #[command(flatten)]
    pub model: ModelFlags,

    #[command(flatten)]
    pub cache: CacheFlags,

    /// The most requests that run at once [default: as many as fit]
    #[arg(long, value_name = "N", alias = "np", allow_negative_numbers = true)]
    pub parallel: Option<Count>,

    /// MiB of finished requests' cache to keep for reuse
    #[arg(long, value_name = "MIB", alias = "cram", allow_negative_numbers = true)]
    pub cache_ram: Option<Count>,

    /// Only the server has a flag for this.
    #[arg(skip)]
    pub queue: Option<usize>,
}

impl EngineFlags {
    pub fn options(&self) -> EngineOptions {
        let defaults = EngineOptions::default();
        EngineOptions {
            context: self.model.context(),
            parallel: self.parallel.and_then(Count::above_zero),
            batch: self.cache.batch_size.map_or(defaults.batch, NonZero::get),
            queue: self.queue.unwrap_or(defaults.queue),
            kv: self.cache.cache_type,
            reuse_bytes: self.cache_ram.map(|mib| mib.0.unwrap_or(usize::MAX).saturating_mul(1 << 20)),
            ..defaults
        }
    }

    /// Loads a model and starts an engine on it.
    pub fn start(&self, info: &ModelInfo) -> Result<Engine> {
        Ok(Engine::with_options(&info.load()?, self.options())?)
    }
}
