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

    /// The draft of one model among several, as in big=small.gguf; repeatable
    #[arg(long, value_name = "NAME=DRAFT", value_parser = name_and_draft, conflicts_with = "no_speculation")]
    draft_for: Vec<(String, String)>,

    /// Apply a LoRA only to the requests that choose it
    #[arg(long)]
    lora_init_without_apply: bool,
}

fn name_and_draft(text: &str) -> Result<(String, String), &'static str> {
    let (name, draft) = text.split_once('=').ok_or("write it as NAME=DRAFT, as in big=small.gguf")?;
    Ok((name.to_owned(), draft.to_owned()))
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
        let mut cards = Vec::new();
        for (index, model) in named.into_iter().enumerate() {
            let name = self.alias.get(index).cloned().unwrap_or_else(|| default_name(model));
            let info = flags.model.open(model)?;
            let card = card(name, &info, flags, !self.lora_init_without_apply);
            cards.push((card, model.clone(), is_alone.then_some(info)));
        }
        if let Some(folder) = &self.models {
            for (name, path) in named_apart(folder, models_in(folder, 1)?) {
                let model = path.to_string_lossy().into_owned();
                match flags.model.open(&model) {
                    Ok(info) => cards.push((Card::new(name, &info), model, None)),
                    // Such folders also hold projectors, adapters and half-finished downloads.
                    Err(error) => tracing::warn!("not serving {model}: {error:#}"),
                }
            }
        }
        let writers: Vec<_> = cards.iter().map(|(card, ..)| card).filter(|card| card.generates).collect();
        ensure!(
            flags.draft.is_none() || writers.len() <= 1,
            "a draft is for one model, so say which with --draft-for NAME=DRAFT"
        );
        for (name, _) in &self.draft_for {
            let is_served = writers.iter().any(|card| card.is_called(name));
            ensure!(is_served, "--draft-for: no model that writes text is called {name:?}");
        }
        let with_draft = |(card, model, kept): (Card, String, Option<ModelInfo>)| {
            let own = self.draft_for.iter().rfind(|(name, _)| card.is_called(name));
            let draft = own.map(|(_, draft)| draft).or(flags.draft.as_ref()).cloned();
            source(card, model, kept, EngineFlags { draft, ..flags.clone() })
        };
        Ok(cards.into_iter().map(with_draft).collect())
    }
}

/// The only model, with all its adapters applied.
pub fn lone_source(model: &str, info: ModelInfo, flags: &EngineFlags) -> Source {
    source(card(default_name(model), &info, flags, true), model.to_owned(), Some(info), flags.clone())
}

fn card(name: String, info: &ModelInfo, flags: &EngineFlags, applied: bool) -> Card {
    let lora = |ScaledPath { path, scale }: &ScaledPath| {
        let path = path.to_string_lossy().into_owned();
        LoraCard { name: default_name(&path), path, scale: *scale, applied }
    };
    Card { loras: flags.adapters.loras.0.iter().map(lora).collect(), ..Card::new(name, info) }
}

/// One of several models is not `kept` open, so that it costs nothing until it is wanted.
fn source(card: Card, model: String, kept: Option<ModelInfo>, flags: EngineFlags) -> Source {
    Source::new(card, move || flags.start(&kept.clone().map_or_else(|| flags.model.open(&model), Ok)?))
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
