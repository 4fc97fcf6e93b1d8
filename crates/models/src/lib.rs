//! The architectures that Chaski runs, each a short description over shared layers.
//!
//! [`describe`] says what a model is without reading its weights, and [`build`] writes its
//! [`Program`]. Both see every model as a GGUF file: a Hugging Face folder is translated first.

mod architectures;
mod description;
mod error;
mod grouping;
mod layers;
mod source;

use chaski_formats::{ModelFiles, WeightType};
use chaski_program::Program;

pub use description::{Description, Kind, Pooling, SamplingDefaults};
pub use error::{Error, Result};

use layers::Net;
use source::Source;

/// Choices that change a model's program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BuildOptions {
    /// The longest sequence that will run, which chooses LongRoPE's factors. By default, the trained one.
    pub context: Option<usize>,
    /// Converts float matrices to this type as they load, where their width allows it.
    pub quant: Option<WeightType>,
}

/// The GGUF name of each architecture that Chaski runs.
pub fn architectures() -> impl Iterator<Item = &'static str> {
    architectures::ALL.iter().map(|architecture| architecture.name)
}

/// What a model is, from its headers and side files alone.
pub fn describe(files: &ModelFiles) -> Result<Description> {
    Description::read(&Source::open(files)?)
}

/// A model's program. Of its weights, only vectors such as norms and biases are read here.
pub fn build(files: &ModelFiles, options: &BuildOptions) -> Result<Program> {
    if let Some(quant) = options.quant.filter(|quant| quant.encoder().is_none()) {
        return Err(Error::Unsupported(format!("converting weights to {quant} while loading")));
    }
    let source = Source::open(files)?;
    let description = Description::read(&source)?;
    let mut net = Net::new(&source, &description, *options)?;
    (source.architecture.build)(&mut net)?;
    net.finish()
}
