//! Finding a model's prediction head.

use std::path::{Path, PathBuf};

use chaski_formats::{ModelFiles, OpenOptions, head_beside};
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
        Head::Found => head_beside(files.path()).map(|path| with_head_at(&path)),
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
