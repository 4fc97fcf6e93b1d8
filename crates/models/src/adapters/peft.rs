//! Presents a PEFT folder as llama.cpp's converter would write it.

use std::collections::BTreeMap;

use chaski_formats::{ModelFiles, Tensor};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::lora::paired;
use super::{Lora, LoraPair, fault, tensors};
use crate::source::folder::{Config, Family, names};
use crate::source::{Settings, Source, Weights};
use crate::{Error, Result};

const CONFIG: &str = "adapter_config.json";

/// Settings under which PEFT computes something other than a plain LoRA, unless they are off.
const VARIANTS: &str = "use_dora use_qalora use_bdlora lora_bias alora_invocation_tokens layer_replication \
    arrow_config kasa_config ensure_weight_tying";
/// Ways to start that take the first pairs' product out of the model's own weights.
const REWRITING_STARTS: [&str; 6] = ["pissa", "olora", "corda", "astra", "loftq", "lora_ga"];
/// What the names of a model's other towers hold. Chaski runs only its text.
const TOWERS: [&str; 4] = ["visual", "vision", "audio", "multi_modal"];

#[derive(Deserialize)]
struct PeftConfig {
    lora_alpha: f32,
    use_rslora: Option<bool>,
    alpha_pattern: Option<Map<String, Value>>,
    target_parameters: Option<Vec<String>>,
}

impl PeftConfig {
    fn read(files: &ModelFiles) -> Result<Self> {
        let missing = || fault(files, format!("is not a PEFT adapter: it has no {CONFIG}"));
        let json = files.json_file(CONFIG)?.ok_or_else(missing)?;
        let unsupported =
            |key: &str| Err(Error::Unsupported(format!("adapters with {key} set to {}", json[key])));
        if json["peft_type"] != "LORA" {
            return unsupported("peft_type");
        }
        let is_on = |key: &&str| !matches!(json[key], Value::Null | Value::Bool(false));
        if let Some(key) = VARIANTS.split_whitespace().find(is_on) {
            return unsupported(key);
        }
        let start = json["init_lora_weights"].as_str().unwrap_or_default().to_lowercase();
        if REWRITING_STARTS.iter().any(|name| start.starts_with(name)) {
            return unsupported("init_lora_weights");
        }
        Self::deserialize(&json).map_err(|error| fault(files, format!("has an invalid {CONFIG} ({error})")))
    }

    /// Each pattern matches the last parts of a module's name.
    fn alphas(&self) -> Result<Vec<(Regex, f32)>> {
        let read = |(pattern, alpha): (&String, &Value)| {
            let both = Regex::new(&format!(r"^(.*\.)?({pattern})$")).ok().zip(f32::deserialize(alpha).ok());
            let problem = format!("has {pattern:?}: {alpha}, which is not a pattern and a number");
            both.ok_or_else(|| Error::Setting { name: format!("alpha_pattern in {CONFIG}"), problem })
        };
        self.alpha_pattern.iter().flatten().map(read).collect()
    }
}

pub(super) fn read(files: &ModelFiles, model: &Source) -> Result<Lora> {
    let (config, architecture) = (PeftConfig::read(files)?, model.architecture);
    let unknown =
        || Error::Unsupported(format!("PEFT folders for {}; use a GGUF adapter", architecture.name));
    let (family, alphas) = (architecture.folders.first().ok_or_else(unknown)?, config.alphas()?);

    let mut tensors = tensors(files)?;
    // PEFT saves a frozen copy of any embedding table that it adapts.
    tensors.retain(|tensor| !tensor.name().ends_with(".base_layer.weight"));
    tensors.retain(|tensor| !TOWERS.iter().any(|tower| tensor.name().contains(tower)));
    let modules = paired(tensors, module_and_side, ["A", "B"])?;
    let mut pairs = BTreeMap::new();
    for (module, [a, b]) in &modules {
        let stack = stack_name(module, &config, |name| modules.contains_key(name));
        let [a, b] = match stack {
            Some(_) => unstacked(a, b, model.settings.count("expert_count")?)?,
            None => [a.clone(), b.clone()],
        };
        let module = stack.as_ref().unwrap_or(module);
        let alpha = alphas.iter().find(|(pattern, _)| pattern.is_match(module));
        let rank = b.columns() as f32;
        let divisor = if config.use_rslora == Some(true) { rank.sqrt() } else { rank };
        let scale = alpha.map_or(config.lora_alpha, |&(_, alpha)| alpha) / divisor;

        let stored = if stack.is_some() { module.clone() } else { format!("{module}.weight") };
        // A name that the family lacks stays, and is refused as one that the model lacks.
        let name = names::translate(&stored, family).unwrap_or(stored);
        let b = in_gguf_order(&name, b, family, &model.settings)?;
        pairs.insert(name, LoraPair { a, b, scale });
    }
    Ok(Lora { architecture: architecture.name.to_owned(), alpha: config.lora_alpha, pairs })
}

/// From `base_model.model.MODULE.lora_A.weight` or `base_model.model.MODULE.lora_embedding_A`.
fn module_and_side(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix("base_model.model.").unwrap_or(name);
    let (module, rest) = name.rsplit_once(".lora_")?;
    Some((module, rest.strip_prefix("embedding_").or(rest.strip_suffix(".weight"))?))
}

/// The stack of experts that a module stands for. PEFT wraps the experts once for each stack that
/// it adapts, the first innermost, and records no stack's name.
fn stack_name(module: &str, config: &PeftConfig, exists: impl Fn(&str) -> bool) -> Option<String> {
    let experts = Some(module.trim_end_matches(".base_layer")).filter(|name| name.ends_with(".experts"))?;
    let targets_down = config.target_parameters.iter().flatten().any(|target| target.ends_with("down_proj"));
    let is_down = module == experts && (targets_down || exists(&format!("{experts}.base_layer")));
    Some(format!("{experts}.{}", if is_down { "down_proj" } else { "gate_up_proj" }))
}

/// From `[experts * rank, inputs]` and `[outputs, rank * experts]`.
fn unstacked(a: &Tensor, b: &Tensor, experts: usize) -> Result<[Tensor; 2]> {
    let (outputs, rank, numbers) = (b.rows(), b.columns() / experts, b.to_f32());
    if a.rows() != b.columns() || !b.columns().is_multiple_of(experts) {
        let problem = format!(
            "has the shape {:?}, which with {:?} does not suit {experts} experts",
            b.shape(),
            a.shape()
        );
        return Err(Error::tensor(b.name(), problem));
    }
    let of_expert = |expert| numbers.iter().skip(expert).step_by(experts).copied();
    let stacked: Vec<f32> = (0..experts).flat_map(of_expert).collect();
    Ok([
        a.reshaped(&[experts, rank, a.columns()])?,
        Tensor::from_f32(b.name(), &[experts, outputs, rank], &stacked),
    ])
}

/// A bias moves as its matrix's rows do, so one that counts them shows where the family puts each.
fn in_gguf_order(name: &str, b: Tensor, family: &Family, settings: &Settings) -> Result<Tensor> {
    let (bias, mut weights) = (name.replace(".weight", ".bias"), Weights::default());
    let (rows, shape) = match *b.shape() {
        [rows, (1..)] => (rows, vec![rows]),
        [(1..), rows, (1..)] => (rows, vec![1, rows]),
        _ => return Ok(b),
    };
    let counts: Vec<f32> = (0..rows).map(|row| row as f32).collect();
    weights.insert(&bias, Tensor::from_f32(name, &shape, &counts));
    // It fails only for a count of rows that is not the model's, which is refused with both shapes.
    let moved = (family.weights)(&Config::default(), settings, &mut weights).ok().and(weights.remove(&bias));
    let order = moved.map_or(counts, |moved| moved.to_f32());
    let chosen = (0..b.rows()).map(|row| row - row % rows + order[row % rows] as usize).collect();
    Ok(b.select_rows(chosen)?.reshaped(b.shape())?)
}
