//! LoRAs and control vectors.

use std::path::PathBuf;

use anyhow::Result;
use chaski::{Adapter, Adapters, ModelInfo};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// An adapter's file or folder, and its scale.
#[derive(Clone, Debug)]
pub struct ScaledPath {
    pub path: PathBuf,
    pub scale: f32,
}

fn unscaled(path: &str) -> Result<ScaledPath, &'static str> {
    let path = Some(path).filter(|path| !path.is_empty()).ok_or("the path is empty")?;
    Ok(ScaledPath { path: path.into(), scale: 1.0 })
}

fn scaled(text: &str) -> Result<ScaledPath, &'static str> {
    let parts =
        text.rsplit_once(':').and_then(|(path, scale)| Some((path, scale.trim().parse::<f32>().ok()?)));
    let (path, scale) =
        parts.filter(|(_, scale)| scale.is_finite()).ok_or("write it as PATH:SCALE, as in a.gguf:0.5")?;
    Ok(ScaledPath { scale, ..unscaled(path)? })
}

/// Those of `--lora` and `--lora-scaled`, in the order typed, which gives the server's ids.
#[derive(Clone, Debug)]
pub struct LoraFlags(pub Vec<ScaledPath>);

impl LoraFlags {
    const FLAGS: [&str; 2] = ["lora", "lora-scaled"];
}

impl Args for LoraFlags {
    fn augment_args(command: Command) -> Command {
        let [plain, with_scale] =
            Self::FLAGS.map(|name| Arg::new(name).long(name).action(ArgAction::Append).value_delimiter(','));
        command
            .arg(
                plain
                    .value_name("PATH")
                    .value_parser(unscaled)
                    .help("A LoRA: a GGUF adapter or a PEFT folder; repeatable"),
            )
            .arg(with_scale.value_name("PATH:SCALE").value_parser(scaled).help("The same, with a scale"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for LoraFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag| Some(matches.indices_of(flag)?.zip(matches.get_many::<ScaledPath>(flag)?));
        let mut loras: Vec<_> = Self::FLAGS.into_iter().filter_map(given).flatten().collect();
        loras.sort_by_key(|&(place, _)| place);
        Ok(Self(loras.into_iter().map(|(_, lora)| lora.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// What changes the model's results without changing its files.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Adapters")]
pub struct AdapterFlags {
    #[command(flatten)]
    pub loras: LoraFlags,

    /// A control vector in llama.cpp's GGUF form; repeatable
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = unscaled)]
    control_vector: Vec<ScaledPath>,

    /// The same, with a scale
    #[arg(long, value_name = "PATH:SCALE", value_delimiter = ',', value_parser = scaled)]
    control_vector_scaled: Vec<ScaledPath>,

    /// The first and last layers that control vectors steer [default: all]
    #[arg(long, value_names = ["START", "END"], action = ArgAction::Set, allow_negative_numbers = true)]
    control_vector_layer_range: Vec<super::Count>,
}

impl AdapterFlags {
    pub fn is_empty(&self) -> bool {
        self.loras.0.is_empty() && self.control_vector.is_empty() && self.control_vector_scaled.is_empty()
    }

    /// The LoRAs in order, and then the control vectors.
    pub fn load(&self, model: &ModelInfo) -> Result<Adapters> {
        // llama.cpp takes 0 or less as no bound.
        let bound = |index: usize| self.control_vector_layer_range.get(index)?.above_zero();
        let layers = bound(0).unwrap_or(0)..=bound(1).unwrap_or(usize::MAX);
        let mut adapters = Vec::new();
        for ScaledPath { path, scale } in &self.loras.0 {
            adapters.push((Adapter::lora(model, path)?, *scale));
        }
        for ScaledPath { path, scale } in self.control_vector.iter().chain(&self.control_vector_scaled) {
            adapters.push((Adapter::control_vector(model, path, layers.clone())?, *scale));
        }
        Ok(Adapters::new(adapters)?)
    }
}
