//! Prediction heads: small networks that guess the token after next from a model's hidden state.

use chaski_formats::ModelFiles;

use crate::source::Source;
use crate::{Description, Result};

/// How the names end of the matrices that start a head.
const FIRST_MATRICES: [&str; 3] = ["nextn.eh_proj.weight", "mtp.fc.weight", "pre_projection.weight"];

pub(crate) struct Head<'a> {
    pub source: Source<'a>,
    /// The model's, with the count and the width of the layers in the head's files.
    pub description: Description,
}

/// Whether these files hold a prediction head that Chaski runs, beside a model or alone.
pub fn has_head(files: &ModelFiles) -> bool {
    Source::open(files).is_ok_and(|source| holds_head(&source))
}

fn holds_head(source: &Source) -> bool {
    let is_first = |name: &str| FIRST_MATRICES.iter().any(|ending| name.ends_with(ending));
    source.architecture.head_for.is_some() && source.files.tensors().iter().any(|info| is_first(&info.name))
}

/// Refuses files that hold nothing but a head.
pub(crate) fn check_is_model(source: &Source) -> Result<()> {
    let has_layers = || source.files.tensors().iter().any(|info| info.name.contains(".0."));
    match source.architecture.head_for {
        Some(model) if model != source.architecture.name || (holds_head(source) && !has_layers()) => {
            Err(source.fault(format!("is a prediction head that drafts for a {model} model, not a model")))
        }
        _ => Ok(()),
    }
}

impl<'a> Head<'a> {
    /// The head in `files`, if it fits `model`.
    pub fn open(files: &'a ModelFiles, model: &Description) -> Result<Self> {
        let source = Source::open(files)?;
        if !holds_head(&source) || source.architecture.head_for != Some(model.architecture) {
            return Err(source.fault(format!("has no prediction head for a {} model", model.architecture)));
        }
        let settings = &source.settings;
        let (layers, width) = (settings.count("block_count")?, settings.count("embedding_length")?);
        let sizes = [
            ("width", settings.optional_count("embedding_length_out")?.unwrap_or(width), model.width),
            ("vocabulary", settings.length("vocab_size")?, model.vocabulary),
        ];
        if let Some((what, its, wanted)) = sizes.into_iter().find(|(_, its, wanted)| its != wanted) {
            return Err(source.fault(format!("has a head for a model whose {what} is {its}, not {wanted}")));
        }
        Ok(Self { source, description: Description { layers, width, ..model.clone() } })
    }
}
