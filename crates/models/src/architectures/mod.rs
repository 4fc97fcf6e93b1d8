//! The table of architectures.

mod bert;
mod gpt2;
mod llama;
mod qwen;

use chaski_program::NormKind;

use crate::layers::Net;
use crate::source::folder::Family;
use crate::{Kind, Result};

pub(crate) struct Architecture {
    /// Its `general.architecture` in a GGUF file.
    pub name: &'static str,
    pub kind: Kind,
    pub norm: NormKind,
    pub build: fn(&mut Net) -> Result<()>,
    /// The Hugging Face model types that it covers.
    pub folders: &'static [Family],
}

impl Architecture {
    const fn decoder(
        name: &'static str,
        norm: NormKind,
        build: fn(&mut Net) -> Result<()>,
        folders: &'static [Family],
    ) -> Self {
        Self { name, kind: Kind::Decoder, norm, build, folders }
    }

    const fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

pub(crate) const ALL: &[Architecture] =
    &[bert::BERT, gpt2::GPT2, llama::LLAMA, qwen::QWEN2, qwen::QWEN3, qwen::QWEN3_MOE];
