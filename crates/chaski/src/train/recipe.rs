//! The choices of a fine-tuning run, as the command and the bindings offer them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Base, DataReader, Decay, Method, NetworkOptions, Optimizer, Settings, TensorFilter, Trainer};
use crate::error::require;
use crate::{Error, Result};

const DEFAULT_CONTEXT: usize = 1024;
const DEFAULT_RANK: usize = 16;
const FULL_LEARNING_RATE: f32 = 2e-5;

/// What [`Base::trainer`] trains, and how. The last fields are those of [`Settings`].
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "Settings explains the rest")]
pub struct Recipe {
    /// Train the weights themselves, instead of an adapter.
    pub full: bool,
    /// The adapter's. By default, 16.
    pub rank: Option<usize>,
    /// By default, twice the rank.
    pub alpha: Option<f32>,
    /// Train only the tensors with one of these among the words of their names.
    pub tensors: Vec<String>,
    /// Always keep only the activations between layers.
    pub recompute: bool,
    /// See [`NetworkOptions::transposes`].
    pub transposes: bool,
    /// See [`DataReader::raw`].
    pub raw: bool,
    /// The share of the data to hold out.
    pub eval_split: f32,
    /// A file to evaluate on instead.
    pub eval_data: Option<PathBuf>,
    /// For the split, the order of examples and the adapter's start.
    pub seed: u64,
    /// `adamw` or `sgd`.
    pub optimizer: String,
    /// For `sgd`.
    pub momentum: Option<f32>,
    /// By default 0.0002, or a tenth of that if `full`.
    pub learning_rate: Option<f32>,
    /// `cosine`, `linear` or `constant`.
    pub decay: String,
    pub eval_every: Option<usize>,
    pub epochs: usize,
    pub steps: Option<usize>,
    pub batch_size: usize,
    pub accumulate: usize,
    pub warmup: Option<usize>,
    pub weight_decay: f32,
    pub clip: f32,
}

impl Default for Recipe {
    fn default() -> Self {
        let usual = Settings::default();
        Self {
            full: false,
            rank: None,
            alpha: None,
            tensors: Vec::new(),
            recompute: false,
            transposes: true,
            raw: false,
            eval_split: 0.05,
            eval_data: None,
            seed: 0,
            optimizer: "adamw".into(),
            momentum: None,
            learning_rate: None,
            decay: "cosine".into(),
            eval_every: None,
            epochs: usual.epochs,
            steps: None,
            batch_size: usual.batch_size,
            accumulate: usual.accumulation,
            warmup: None,
            weight_decay: usual.weight_decay,
            clip: usual.clip,
        }
    }
}

/// Whether `part` is one or more whole words of a tensor's name, so that `blk.1` is not in `blk.12`.
fn is_part_of(part: &str, name: &str) -> bool {
    format!(".{name}.").contains(&format!(".{}.", part.trim()))
}

impl Recipe {
    /// The course of the run, if the choices make sense.
    pub fn settings(&self) -> Result<Settings> {
        require!(
            !self.full || self.rank.is_none() && self.alpha.is_none(),
            "rank and alpha belong to an adapter, and full training makes none"
        );
        require!(self.momentum.is_none() || self.optimizer == "sgd", "momentum needs the optimizer sgd");
        let unknown =
            |what, choices, name| Error::InvalidRequest(format!("{what} must be {choices}, not {name:?}"));
        let usual_rate = if self.full { FULL_LEARNING_RATE } else { Settings::default().learning_rate };
        let settings = Settings {
            epochs: self.epochs,
            steps: self.steps,
            batch_size: self.batch_size,
            accumulation: self.accumulate,
            optimizer: match self.optimizer.as_str() {
                "adamw" => Optimizer::default(),
                "sgd" => Optimizer::Sgd { momentum: self.momentum.unwrap_or(0.0) },
                other => return Err(unknown("optimizer", "adamw or sgd", other)),
            },
            learning_rate: self.learning_rate.unwrap_or(usual_rate),
            warmup: self.warmup,
            decay: match self.decay.as_str() {
                "cosine" => Decay::Cosine,
                "linear" => Decay::Linear,
                "constant" => Decay::Constant,
                other => return Err(unknown("decay", "cosine, linear or constant", other)),
            },
            weight_decay: self.weight_decay,
            clip: self.clip,
            seed: Some(self.seed),
            evaluate_every: self.eval_every,
        };
        settings.check()?;
        Ok(settings)
    }

    fn network_options(&self) -> NetworkOptions {
        let (rank, parts) = (self.rank.unwrap_or(DEFAULT_RANK), self.tensors.clone());
        let lora = Method::Lora { rank, alpha: self.alpha.unwrap_or(2.0 * rank as f32) };
        let filter: TensorFilter = Arc::new(move |name| parts.iter().any(|part| is_part_of(part, name)));
        let usual = NetworkOptions::default();
        NetworkOptions {
            method: if self.full { Method::Full } else { lora },
            filter: (!self.tensors.is_empty()).then_some(filter),
            seed: self.seed,
            transposes: self.transposes,
            activation_memory: if self.recompute { 0 } else { usual.activation_memory },
            ..usual
        }
    }
}

impl Base {
    /// Reads the data and then the weights, for a run that has not started. An example holds at most
    /// the model's [`context`](crate::ModelOptions::context), by default 1024 tokens.
    pub fn trainer(&self, data: impl AsRef<Path>, recipe: &Recipe) -> Result<Trainer> {
        let settings = recipe.settings()?;
        let usual_context = DEFAULT_CONTEXT.min(self.info.description().trained_context);
        let context = self.info.options().context.unwrap_or(usual_context);
        let reader = DataReader { raw: recipe.raw, ..self.reader(context) };
        let data = reader.read(data)?;
        let (training, held_out) = match &recipe.eval_data {
            Some(path) => (data, reader.read(path)?),
            None => data.split(recipe.eval_split, recipe.seed)?,
        };
        let network = self.network(&recipe.network_options())?;
        for part in &recipe.tensors {
            require!(
                network.parameters().iter().any(|parameter| is_part_of(part, &parameter.name)),
                "no tensor that can be trained has {part:?} in its name; `chaski inspect --tensors` lists them"
            );
        }
        Ok(Trainer::new(network, training, held_out, settings)?)
    }
}

/// Finds out now, and not after hours, whether a result can be written without harm to the `inputs`.
pub fn check_output<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let name = path.display();
    require!(!path.is_dir(), "{name} is a folder; give the name of a file");
    if let Ok(real) = path.canonicalize() {
        let is_input = inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == real));
        require!(!is_input, "{name} is one of the inputs; give another name");
    }
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    tempfile::tempfile_in(folder).map(drop).map_err(Error::io(format!("write {name}")))
}
