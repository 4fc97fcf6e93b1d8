//! Presents any model's files as settings and tensors under GGUF's names.

pub(crate) mod folder;
mod gguf;
mod settings;
mod weights;

use chaski_formats::{Format, ModelFiles};

use self::folder::Folder;
pub(crate) use self::settings::Settings;
pub(crate) use self::weights::Weights;
use crate::architectures::Architecture;
use crate::{Error, Result};

pub(crate) struct Source<'a> {
    pub architecture: &'static Architecture,
    pub settings: Settings,
    pub files: &'a ModelFiles,
    folder: Option<Folder>,
}

impl<'a> Source<'a> {
    pub fn open(files: &'a ModelFiles) -> Result<Self> {
        if let Format::Gguf { .. } = files.format() {
            let architecture = gguf::architecture(files)?;
            return Ok(Self {
                architecture,
                settings: gguf::settings(files, architecture),
                files,
                folder: None,
            });
        }
        let (architecture, folder) = Folder::open(files)?;
        Ok(Self { architecture, settings: folder.settings(files)?, files, folder: Some(folder) })
    }

    /// An error that names the files.
    pub fn fault(&self, problem: String) -> Error {
        chaski_formats::Error::File { path: self.files.path().to_owned(), problem }.into()
    }

    pub fn weights(&self) -> Result<Weights> {
        if self.files.tensors().is_empty() {
            return Err(self.fault("has a vocabulary but no weights".into()));
        }
        match &self.folder {
            Some(folder) => folder.weights(self.files, &self.settings),
            None => gguf::weights(self.files),
        }
    }
}
