//! Which models are served, and what they are called.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use chaski::ModelInfo;
use chaski::formats::ShardName;
use chaski_server::{Card, LoraCard, Residency, Source};
use clap::Args;

use crate::flags::{EngineFlags, ScaledPath};

#[derive(Args)]
pub struct ModelList {
    /// A GGUF file, a Hugging Face folder, or a hub name: owner/repo[:QUANT]
    #[arg(value_name = "MODEL", verbatim_doc_comment, required_unless_present_any = ["model", "models"])]
    first: Vec<String>,

    /// Another way to give MODEL; repeatable
    #[arg(short, long, aliases = ["hf", "hf-repo"])]
    model: Vec<String>,

    /// Serve every model in this folder and in the folders directly inside it
    #[arg(long, value_name = "DIR", alias = "models-dir")]
    models: Option<PathBuf>,

    /// What requests call the model; repeatable, in the order of the models [default: its file's name]
    #[arg(short, long, value_name = "NAME")]
    alias: Vec<String>,

    /// The most models in memory at once [default: as many as fit]
    #[arg(long, value_name = "N")]
    models_max: Option<NonZero<usize>>,

    /// MiB that the loaded models may take together [default: 80% of what is available]
    #[arg(long, value_name = "MIB")]
    models_memory: Option<u64>,

    /// Apply a LoRA only to the requests that choose it
    #[arg(long)]
    lora_init_without_apply: bool,
}

impl ModelList {
    pub fn residency(&self) -> Residency {
        let bytes = self.models_memory.map(|mib| mib.saturating_mul(1 << 20));
        Residency {
            bytes: Some(bytes.unwrap_or_else(|| chaski::system::available_memory() / 5 * 4)),
            models: self.models_max.map(NonZero::get),
        }
    }

    pub fn sources(&self, flags: &EngineFlags) -> Result<Vec<Source>> {
        let named: Vec<_> = self.first.iter().chain(&self.model).collect();
        ensure!(self.alias.len() <= named.len(), "there are more --alias names than MODELs");
        let is_alone = named.len() == 1 && self.models.is_none();
        ensure!(
            is_alone || flags.adapters.is_empty(),
            "adapters are for one model, so serve only that MODEL"
        );
        let lora = |ScaledPath { path, scale }: &ScaledPath| {
            let path = path.to_string_lossy().into_owned();
            LoraCard {
                name: default_name(&path),
                path,
                scale: *scale,
                applied: !self.lora_init_without_apply,
            }
        };
        let loras: Vec<_> = flags.adapters.loras.0.iter().map(lora).collect();
        let mut sources = Vec::new();
        for (index, model) in named.into_iter().enumerate() {
            let name = self.alias.get(index).cloned().unwrap_or_else(|| default_name(model));
            sources.push(source(name, model, &loras, flags, is_alone)?);
        }
        if let Some(folder) = &self.models {
            for (name, path) in named_apart(folder, models_in(folder, 1)?) {
                let model = path.to_string_lossy();
                match source(name, &model, &[], flags, false) {
                    Ok(source) => sources.push(source),
                    // Such folders also hold projectors, adapters and half-finished downloads.
                    Err(error) => tracing::warn!("not serving {model}: {error:#}"),
                }
            }
        }
        Ok(sources)
    }
}

/// One of several models is opened again when it is wanted, so that it costs nothing until then.
fn source(
    name: String,
    model: &str,
    loras: &[LoraCard],
    flags: &EngineFlags,
    keep_open: bool,
) -> Result<Source> {
    let info = flags.model.open(model)?;
    let card = Card { loras: loras.to_vec(), ..Card::new(name, &info) };
    let (kept, model, flags) = (keep_open.then_some(info), model.to_owned(), flags.clone());
    Ok(Source::new(card, move || {
        let info: ModelInfo = kept.clone().map_or_else(|| flags.model.open(&model), Ok)?;
        flags.start(&info)
    }))
}

/// A hub name as it was typed; a path's last part, without its extension or shard number.
fn default_name(model: &str) -> String {
    let path = Path::new(model);
    // A link keeps its own name: the hub's cache links each file to one named by its hash.
    let named = if path.file_name().is_some() { Ok(path.to_owned()) } else { path.canonicalize() };
    let Some(name) =
        named.ok().filter(|path| path.exists()).and_then(|path| path.file_name().map(ToOwned::to_owned))
    else {
        return model.to_owned();
    };
    let name = name.to_string_lossy();
    let stem =
        ShardName::parse(&name).map(|shard| shard.stem).or(name.strip_suffix(".gguf")).unwrap_or(&name);
    // The server refuses names that hold two dots in a row.
    stem.split('.').filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}

/// Models of one name, as every `model.gguf` is, are told apart by their folders.
fn named_apart(root: &Path, paths: Vec<PathBuf>) -> Vec<(String, PathBuf)> {
    let name_of = |path: &Path| default_name(&path.to_string_lossy());
    let names: Vec<_> = paths.iter().map(|path| name_of(path)).collect();
    let is_shared = |name: &str| names.iter().filter(|other| other.eq_ignore_ascii_case(name)).count() > 1;
    let apart = |(name, path): (&String, PathBuf)| {
        let folder = path.parent().filter(|&folder| path != root && folder != root && is_shared(name));
        (folder.map_or_else(|| name.clone(), |folder| format!("{}/{name}", name_of(folder))), path)
    };
    names.iter().zip(paths).map(apart).collect()
}

/// GGUF files (of a split one, the first shard) and Hugging Face folders, by name.
fn models_in(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut entries = list().with_context(|| format!("cannot list {}", folder.display()))?;
    entries.sort();
    let has_extension =
        |path: &Path, wanted| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
    let mut found = Vec::new();
    if entries.iter().any(|path| has_extension(path, "safetensors")) && folder.join("config.json").exists() {
        found.push(folder.to_owned());
    }
    for path in entries {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_later_shard =
            ShardName::parse(&name).and_then(|shard| shard.all().next()).is_some_and(|first| first != name);
        if name.starts_with('.') || is_later_shard {
            continue;
        }
        if path.is_dir() && depth > 0 {
            found.extend(
                models_in(&path, depth - 1)
                    .inspect_err(|error| tracing::warn!("{error:#}"))
                    .unwrap_or_default(),
            );
        } else if has_extension(&path, "gguf") {
            found.push(path);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_of_one_name_get_their_folders_names() {
        let root = tempfile::tempdir().unwrap();
        for file in ["a/model.gguf", "b/Model.gguf", "b/other.gguf", "model.gguf"] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let found = named_apart(root.path(), models_in(root.path(), 1).unwrap());
        let names: Vec<_> = found.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["a/model", "b/Model", "other", "model"]);
    }
}
