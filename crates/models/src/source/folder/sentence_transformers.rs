//! The modules that sentence-transformers runs after a model.

use chaski_formats::ModelFiles;
use serde::Deserialize;
use serde_json::Value;

use crate::source::{Settings, Weights};
use crate::{Error, Result};

/// A mode's name, its flag in older files, and its number in GGUF.
const POOLINGS: [(&str, &str, u32); 3] = [
    ("mean", "pooling_mode_mean_tokens", 1),
    ("cls", "pooling_mode_cls_token", 2),
    ("lasttoken", "pooling_mode_lasttoken", 3),
];

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    fn is(&self, class: &str) -> bool {
        self.class.rsplit('.').next() == Some(class)
    }

    fn config(&self, files: &ModelFiles) -> Result<Value> {
        let name = format!("{}/config.json", self.path);
        files.json_file(&name)?.ok_or(Error::Setting { name, problem: "is missing".into() })
    }
}

fn modules(files: &ModelFiles) -> Result<Vec<Module>> {
    let modules = files.json_file("modules.json")?.map(serde_json::from_value).transpose();
    let fault =
        |error| Error::Setting { name: "modules.json".into(), problem: format!("is not valid ({error})") };
    Ok(modules.map_err(fault)?.unwrap_or_default())
}

pub(super) fn translate(files: &ModelFiles, settings: &mut Settings) -> Result<()> {
    let modules = modules(files)?;
    if let Some(tokens) = scored_tokens(files, &modules)? {
        settings.set("classifier.output_count", tokens.len() as u64);
        settings.set("classifier.output_labels", ["yes", "no"][..tokens.len()].to_vec());
    }
    let Some(pooling) = modules.iter().find(|module| module.is("Pooling")) else { return Ok(()) };
    let config = pooling.config(files)?;
    let flags = config.as_object().into_iter().flatten();
    let modes = flags.filter(|(name, set)| name.starts_with("pooling_mode_") && **set == true).count();
    let known =
        POOLINGS.iter().find(|(mode, flag, _)| config["pooling_mode"] == *mode || config[flag] == true);
    let (.., number) = known.filter(|_| modes <= 1).ok_or_else(|| {
        Error::Unsupported(format!("the pooling in {}, which is not mean, CLS or last", pooling.path))
    })?;
    settings.set("pooling_type", *number);
    settings.set("normalise", modules.iter().any(|module| module.is("Normalize")));
    Ok(())
}

/// The tokens for yes, and perhaps for no, whose logits are a generative reranker's score.
fn scored_tokens(files: &ModelFiles, modules: &[Module]) -> Result<Option<Vec<usize>>> {
    let Some(module) = modules.iter().find(|module| module.is("LogitScore")) else { return Ok(None) };
    let config = module.config(files)?;
    let token = |name: &str| config[name].as_u64().map(|token| token as usize);
    let name = format!("true_token_id in {}", module.path);
    let yes = token("true_token_id").ok_or(Error::Setting { name, problem: "is missing".into() })?;
    Ok(Some([yes].into_iter().chain(token("false_token_id")).collect()))
}

/// Adds a reranker's rows, and each `Dense` module's tensors, numbered from 2 as in GGUF.
pub(super) fn add_weights(files: &ModelFiles, weights: &mut Weights) -> Result<()> {
    let modules = modules(files)?;
    if let Some(tokens) = scored_tokens(files, &modules)?
        && let Some(table) = weights.get("output.weight").or(weights.get("token_embd.weight"))
    {
        weights.insert("cls.output.weight", table.select_rows(tokens)?);
    }
    for (number, module) in (2..).zip(modules.iter().filter(|module| module.is("Dense"))) {
        // Reading the configuration first also proves that the path stays inside the folder.
        if !module.config(files)?["activation_function"]
            .as_str()
            .is_some_and(|name| name.ends_with("Identity"))
        {
            return Err(Error::Unsupported(format!("an activation after pooling, as in {}", module.path)));
        }
        let dense = ModelFiles::open(files.path().join(&module.path))?;
        for part in ["weight", "bias"] {
            if let Some(tensor) = dense.tensor(&format!("linear.{part}"))? {
                weights.insert(&format!("dense_{number}.{part}"), tensor);
            }
        }
    }
    Ok(())
}
