//! The architectures that Chaski runs, each a short description over shared layers.
//!
//! [`describe`] says what a model is without reading its weights, and [`build`] writes its
//! [`Program`]. Both see every model as a GGUF file: a Hugging Face folder is translated first.

mod adapters;
mod architectures;
mod description;
mod error;
mod export;
mod grouping;
mod head;
mod layers;
mod mixing;
mod source;

use chaski_formats::{Mix, ModelFiles};
use chaski_program::Program;

pub use adapters::{Lora, LoraPair, control_vector, read_directions};
pub use description::{Description, Kind, Pooling, SamplingDefaults};
pub use error::{Error, Result};
pub use export::Export;
pub use head::has_head;

use head::Head;
use layers::Net;
use source::Source;

/// Choices that change a model's program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BuildOptions {
    /// The longest sequence that will run, which chooses LongRoPE's factors. By default, the trained one.
    pub context: Option<usize>,
    /// Converts float matrices as they load, to what a file of this mix would hold.
    pub quant: Option<Mix>,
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
    write_program(files, None, options, &mut |_, _| None)
}

/// Is shown each of a model's tensors under its GGUF name, and may give another to stand in for it.
pub type Replace<'a> = &'a mut dyn FnMut(&str, &chaski_formats::Tensor) -> Option<chaski_formats::Tensor>;

/// Like [`build`], with other tensors in place of some.
pub fn build_replacing(files: &ModelFiles, options: &BuildOptions, replace: Replace) -> Result<Program> {
    write_program(files, None, options, replace)
}

/// Like [`build`], with a pass of [`Role::Head`](chaski_program::Role::Head) for the prediction head
/// in `head`, which may be the model's own files. The main pass's results stay the same bits.
///
/// A head with keys and values of its own (Qwen 3.5's) runs at its token's cell, which it writes.
/// The main pass fills the same cells for its own tokens, so the cache has one more layer. A head
/// that reads the model's (Gemma 4's) runs at the last filled cell, with the position after it.
pub fn build_with_head(files: &ModelFiles, head: &ModelFiles, options: &BuildOptions) -> Result<Program> {
    write_program(files, Some(head), options, &mut |_, _| None)
}

fn write_program(
    files: &ModelFiles,
    head: Option<&ModelFiles>,
    options: &BuildOptions,
    replace: Replace,
) -> Result<Program> {
    let source = Source::open(files)?;
    let description = Description::read(&source)?;
    let head = head.map(|head| Head::open(head, &description)).transpose()?;
    let mut net = Net::new(&source, &description, *options)?;
    net.weights.substitute(replace);
    net.prediction_head = head.as_ref();
    (source.architecture.build)(&mut net)?;
    net.finish()
}
