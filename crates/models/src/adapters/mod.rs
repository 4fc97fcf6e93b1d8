//! LoRAs and control vectors: their files, and their places in a model's program.

mod attach;
mod control;
mod lora;
mod merge;
mod peft;

use chaski_formats::{ModelFiles, Tensor};

pub use self::control::{control_vector, read_directions};
pub use self::lora::{Lora, LoraPair};
pub(crate) use self::merge::merge;
use crate::{Error, Result};

fn fault(files: &ModelFiles, problem: impl Into<String>) -> Error {
    chaski_formats::Error::File { path: files.path().to_owned(), problem: problem.into() }.into()
}

fn tensors(files: &ModelFiles) -> Result<Vec<Tensor>> {
    files
        .tensors()
        .iter()
        .filter_map(|info| files.tensor(&info.name).map_err(Error::from).transpose())
        .collect()
}

fn check_finite(name: &str, numbers: &[f32]) -> Result<()> {
    match numbers.iter().all(|number| number.is_finite()) {
        true => Ok(()),
        false => Err(Error::tensor(name, "has a number that is NaN or infinite")),
    }
}
