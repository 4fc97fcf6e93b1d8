//! The flags of `chaski finetune`.

use std::num::NonZero;
use std::path::PathBuf;

use chaski::formats::Mix;
use chaski::train::{Recipe, Settings};
use clap::Args;

use crate::flags::{ModelFlags, ModelName};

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
    raw: bool,

    /// The share of the data to hold out for evaluation
    #[arg(long, value_name = "SHARE", default_value_t = Recipe::default().eval_split, help_heading = "Data")]
    eval_split: f32,

    /// Evaluate on this file instead
    #[arg(long, value_name = "FILE", conflicts_with = "eval_split", help_heading = "Data")]
    pub eval_data: Option<PathBuf>,

    /// Evaluate every N steps, besides at the start and after each epoch
    #[arg(long, value_name = "N", help_heading = "Data")]
    eval_every: Option<usize>,

    /// For the split, the order of examples and the adapter's start
    #[arg(short, long, value_name = "N", default_value_t = 0, help_heading = "Data")]
    seed: u64,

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

    /// The adapter's rank [default: 16]
    #[arg(long, value_name = "N")]
    rank: Option<usize>,

    /// The adapter is multiplied by alpha / rank [default: twice the rank]
    #[arg(long, value_name = "X")]
    alpha: Option<f32>,

    /// Train only the tensors with one of these in their names, such as attn_q,attn_v or blk.7
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    tensors: Vec<String>,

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
    #[arg(long, alias = "opt", value_name = "NAME", default_value = "adamw", value_parser = ["adamw", "sgd"])]
    optimizer: String,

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
    #[arg(long, value_name = "NAME", default_value = "cosine", value_parser = ["cosine", "linear", "constant"])]
    decay: String,

    /// Each step shrinks matrices by this times the rate
    #[arg(long, alias = "wd", value_name = "X", default_value_t = Settings::default().weight_decay)]
    weight_decay: f32,

    /// The longest that a step's gradient may be; 0 for no limit
    #[arg(long, value_name = "X", default_value_t = Settings::default().clip)]
    clip: f32,
}

impl FinetuneArgs {
    pub fn recipe(&self) -> Recipe {
        let (weights, course) = (&self.weights, &self.course);
        Recipe {
            full: weights.full,
            rank: weights.rank,
            alpha: weights.alpha,
            tensors: weights.tensors.clone(),
            recompute: weights.recompute,
            transposes: !weights.no_transposes,
            raw: self.raw,
            eval_split: self.eval_split,
            eval_data: self.eval_data.clone(),
            eval_every: self.eval_every,
            seed: self.seed,
            optimizer: course.optimizer.clone(),
            momentum: course.momentum,
            learning_rate: course.learning_rate,
            decay: course.decay.clone(),
            epochs: course.epochs,
            steps: course.steps,
            batch_size: course.batch_size,
            accumulate: course.accumulate,
            warmup: course.warmup,
            weight_decay: course.weight_decay,
            clip: course.clip,
        }
    }
}
