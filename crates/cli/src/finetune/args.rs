//! The flags of `chaski finetune`.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use chaski::formats::Mix;
use chaski::train::{Decay, Method, NetworkOptions, Optimizer, Settings, TensorFilter};
use clap::{Args, ValueEnum};

use crate::flags::{ModelFlags, ModelName};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OptimizerName {
    Adamw,
    Sgd,
}

#[derive(Clone, Copy, ValueEnum)]
enum DecayName {
    Cosine,
    Linear,
    Constant,
}

#[derive(Args)]
#[command(mut_arg("ctx_size", |flag| flag.help("The most tokens in an example [default: 1024]")))]
#[command(mut_arg("mlock", |flag| flag.hide(true).conflicts_with("data")))]
#[command(mut_arg("copy_per_node", |flag| flag.hide(true).conflicts_with("data")))]
pub struct FinetuneArgs {
    #[command(flatten)]
    pub model: ModelName,

    /// Plain text, or JSON Lines of "messages", of "prompt" and "completion", or of "text"
    #[arg(long, value_name = "FILE")]
    pub data: PathBuf,

    /// The GGUF file to write: an adapter, or with --full a model
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,

    /// Where to draw the loss [default: the output's name, ending in .loss.svg]
    #[arg(long, value_name = "FILE")]
    pub curve: Option<PathBuf>,

    /// Replace the output and the curve if they exist
    #[arg(long)]
    pub force: bool,

    /// Start afresh, instead of going on from the output's checkpoint
    #[arg(long)]
    pub restart: bool,

    /// Steps between checkpoints [default: about a minute's worth]
    #[arg(long, value_name = "N")]
    pub checkpoint_every: Option<NonZero<usize>>,

    /// Join each prompt and completion as they are, instead of making a chat of them
    #[arg(long, help_heading = "Data")]
    pub raw: bool,

    /// The share of the data to hold out for evaluation
    #[arg(long, value_name = "SHARE", default_value_t = 0.05, help_heading = "Data")]
    pub eval_split: f32,

    /// Evaluate on this file instead
    #[arg(long, value_name = "FILE", conflicts_with = "eval_split", help_heading = "Data")]
    pub eval_data: Option<PathBuf>,

    /// Evaluate every N steps, besides at the start and after each epoch
    #[arg(long, value_name = "N", help_heading = "Data")]
    eval_every: Option<usize>,

    /// For the split, the order of examples and the adapter's start
    #[arg(short, long, value_name = "N", default_value_t = 0, help_heading = "Data")]
    pub seed: u64,

    #[command(flatten)]
    pub weights: WeightFlags,

    #[command(flatten)]
    course: CourseFlags,

    #[command(flatten)]
    pub load: ModelFlags,
}

#[derive(Args)]
#[command(next_help_heading = "What is trained")]
pub struct WeightFlags {
    /// Train the weights themselves, instead of an adapter
    #[arg(long, conflicts_with_all = ["rank", "alpha", "quant"])]
    full: bool,

    /// The type of the model that --full writes [default: F16]
    #[arg(long = "type", value_name = "TYPE", requires = "full")]
    pub mix: Option<Mix>,

    /// The adapter's rank
    #[arg(long, value_name = "N", default_value_t = 16)]
    rank: usize,

    /// The adapter is multiplied by alpha / rank [default: twice the rank]
    #[arg(long, value_name = "X")]
    alpha: Option<f32>,

    /// Train only the tensors with one of these in their names, such as attn_q,attn_v or blk.7
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    pub tensors: Vec<String>,

    /// Always keep only the activations between layers, and compute the rest again
    #[arg(long)]
    recompute: bool,

    /// Keep no 8-bit transposes of quantised matrices: less memory and exact gradients, but slower
    #[arg(long)]
    no_transposes: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Optimiser")]
struct CourseFlags {
    /// Passes over the data
    #[arg(long, value_name = "N", default_value_t = Settings::default().epochs)]
    epochs: usize,

    /// Stop after this many steps instead
    #[arg(long, value_name = "N", conflicts_with = "epochs")]
    steps: Option<usize>,

    /// Examples that run together
    #[arg(short, long, value_name = "N", default_value_t = Settings::default().batch_size)]
    batch_size: usize,

    /// Batches whose gradients make one step
    #[arg(long, value_name = "N", default_value_t = Settings::default().accumulation)]
    accumulate: usize,

    /// The rule for updates
    #[arg(long, alias = "opt", value_name = "NAME", default_value = "adamw")]
    optimizer: OptimizerName,

    /// For sgd [default: 0]
    #[arg(long, value_name = "X")]
    momentum: Option<f32>,

    /// The peak rate [default: 0.0002, or 0.00002 with --full]
    #[arg(long, visible_alias = "lr", value_name = "X")]
    learning_rate: Option<f32>,

    /// Steps over which the rate rises [default: a twentieth of them]
    #[arg(long, value_name = "N")]
    warmup: Option<usize>,

    /// How the rate then falls to zero
    #[arg(long, value_name = "NAME", default_value = "cosine")]
    decay: DecayName,

    /// Each step shrinks matrices by this times the rate
    #[arg(long, alias = "wd", value_name = "X", default_value_t = Settings::default().weight_decay)]
    weight_decay: f32,

    /// The longest that a step's gradient may be; 0 for no limit
    #[arg(long, value_name = "X", default_value_t = Settings::default().clip)]
    clip: f32,
}

/// Whether `part` is one or more whole words of a tensor's name, so that `blk.1` is not in `blk.12`.
pub fn is_part_of(part: &str, name: &str) -> bool {
    format!(".{name}.").contains(&format!(".{}.", part.trim()))
}

impl FinetuneArgs {
    pub fn network_options(&self) -> NetworkOptions {
        let (flags, usual) = (&self.weights, NetworkOptions::default());
        let (rank, parts) = (flags.rank, flags.tensors.clone());
        let filter: TensorFilter = Arc::new(move |name| parts.iter().any(|part| is_part_of(part, name)));
        NetworkOptions {
            method: if flags.full {
                Method::Full
            } else {
                Method::Lora { rank, alpha: flags.alpha.unwrap_or(2.0 * rank as f32) }
            },
            filter: (!flags.tensors.is_empty()).then_some(filter),
            seed: self.seed,
            transposes: !flags.no_transposes,
            activation_memory: if flags.recompute { 0 } else { usual.activation_memory },
            ..usual
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        let (flags, usual) = (&self.course, Settings::default());
        ensure!(
            flags.momentum.is_none() || flags.optimizer == OptimizerName::Sgd,
            "--momentum needs --optimizer sgd"
        );
        let settings = Settings {
            epochs: flags.epochs,
            steps: flags.steps,
            batch_size: flags.batch_size,
            accumulation: flags.accumulate,
            optimizer: match flags.optimizer {
                OptimizerName::Adamw => Optimizer::default(),
                OptimizerName::Sgd => Optimizer::Sgd { momentum: flags.momentum.unwrap_or(0.0) },
            },
            learning_rate: flags.learning_rate.unwrap_or(if self.weights.full {
                2e-5
            } else {
                usual.learning_rate
            }),
            warmup: flags.warmup,
            decay: match flags.decay {
                DecayName::Cosine => Decay::Cosine,
                DecayName::Linear => Decay::Linear,
                DecayName::Constant => Decay::Constant,
            },
            weight_decay: flags.weight_decay,
            clip: flags.clip,
            seed: Some(self.seed),
            evaluate_every: self.eval_every,
        };
        settings.check()?;
        Ok(settings)
    }
}
