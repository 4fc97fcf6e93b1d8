//! Finding a model's prediction head.

use std::path::{Path, PathBuf};

use chaski_formats::{ModelFiles, OpenOptions};
use chaski_models::{BuildOptions, build, build_with_head, has_head};
use chaski_program::Program;

use crate::{ModelOptions, Result};

/// Which multi-token-prediction head is loaded with a model, for its engines to guess with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Head {
    /// The one in its own files, or else in a file beside them that is named after it, as
    /// `mtp-NAME-Q8_0.gguf` is after `NAME-Q4_K_M.gguf`.
    #[default]
    Found,
    /// The one in this file or folder.
    At(PathBuf),
    /// None, which saves its memory.
    None,
}

impl Head {
    /// The head at `path`, if that holds a head and no model.
    pub fn alone_at(path: &Path) -> Option<Self> {
        let files = ModelFiles::open(path).ok()?;
        (has_head(&files) && build(&files, &BuildOptions::default()).is_err())
            .then(|| Self::At(path.to_owned()))
    }
}

/// How well a file's name marks it as the head of a model's file, if at all.
fn likeness(model: &str, file: &str) -> Option<usize> {
    let named = file.strip_prefix("mtp-")?.strip_suffix(".gguf")?;
    let without_type = named.rsplit_once(['-', '.']).map_or(named, |(name, _)| name);
    model
        .starts_with(without_type)
        .then(|| model.bytes().zip(named.bytes()).take_while(|(a, b)| a == b).count())
}

fn companion(model: &Path) -> Option<PathBuf> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_lowercase());
    let (ours, siblings) = (name(model)?, model.with_file_name(".").read_dir().ok()?);
    let rated =
        siblings.flatten().filter_map(|entry| Some((likeness(&ours, &name(&entry.path())?)?, entry.path())));
    rated.max().map(|(_, path)| path)
}

/// A model's program, with the head that its options ask for.
pub(super) fn program(files: &ModelFiles, options: &ModelOptions) -> Result<Program> {
    let building = BuildOptions { context: options.context, quant: options.quantize };
    let with_head_at = |path: &Path| -> Result<Program> {
        let head = ModelFiles::open_with(path, OpenOptions { mmap: options.mmap })?;
        Ok(build_with_head(files, &head, &building)?)
    };
    let found = match &options.head {
        Head::At(path) => return with_head_at(path),
        Head::Found if has_head(files) => Some(build_with_head(files, files, &building).map_err(Into::into)),
        Head::Found => companion(files.path()).map(|path| with_head_at(&path)),
        Head::None => None,
    };
    match found {
        Some(Ok(program)) => Ok(program),
        unusable => {
            let program = build(files, &building)?;
            if let Some(Err(error)) = unusable {
                tracing::warn!("running without the prediction head: {error}");
            }
            Ok(program)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::likeness;

    #[test]
    fn a_companion_is_named_after_its_model() {
        let rate = |file| likeness("gemma-4-e2b-it-q4_k_m.gguf", file);
        assert!(rate("mtp-gemma-4-e2b-it-q4_k_m.gguf") > rate("mtp-gemma-4-e2b-it-q8_0.gguf"));
        assert!(rate("mtp-gemma-4-e2b-it-q8_0.gguf").is_some() && rate("mtp-gemma-4-e2b-it.gguf").is_some());
        assert_eq!([rate("mtp-gemma-4-e4b-it-q8_0.gguf"), rate("gemma-4-e2b-it-q8_0.gguf")], [None; 2]);
    }
}
