//! A LoRA as pairs of thin matrices, and llama.cpp's file of them.

use std::collections::BTreeMap;

use chaski_formats::{Format, GgufWriter, Metadata, ModelFiles, Tensor};

use super::{fault, peft, tensors};
use crate::grouping::dealt;
use crate::source::folder::layout::mapped;
use crate::source::{Settings, Source};
use crate::{Error, Result};

/// Low-rank changes to a model's matrices.
#[derive(Clone, Debug)]
pub struct Lora {
    /// The GGUF architecture of the models that it is for.
    pub architecture: String,
    /// What a GGUF file records: each pair's scale times its rank, or 0 for a scale of 1.
    pub alpha: f32,
    /// By the GGUF name of what each changes, such as `blk.0.attn_q.weight`.
    pub pairs: BTreeMap<String, LoraPair>,
}

/// Adds `scale * b · a` to a matrix, or its transpose to an embedding table. For a stack of
/// matrices, such as a layer's experts, either may have one more dimension in front.
#[derive(Clone, Debug)]
pub struct LoraPair {
    /// `[rank, inputs]`.
    pub a: Tensor,
    /// `[outputs, rank]`.
    pub b: Tensor,
    /// Multiplies their product.
    pub scale: f32,
}

impl Lora {
    /// Reads a GGUF adapter or a PEFT folder, and puts its rows in the order of `model`'s.
    pub fn read(adapter: &ModelFiles, model: &ModelFiles) -> Result<Self> {
        let (source, is_peft) = (Source::open(model)?, adapter.format() == Format::HuggingFace);
        let mut lora = if is_peft { peft::read(adapter, &source)? } else { Self::read_gguf(adapter)? };
        let (theirs, ours) = (&lora.architecture, source.architecture.name);
        if theirs != ours {
            return Err(fault(adapter, format!("is for {theirs} models, and this one is {ours}")));
        }
        // A prediction head only guesses, so it does without.
        let layers = crate::describe(model)?.layers;
        let head = layers..source.settings.optional_count("block_count")?.unwrap_or(0);
        lora.pairs.retain(|name, _| !head.clone().any(|layer| name.starts_with(&format!("blk.{layer}."))));
        if lora.pairs.is_empty() {
            return Err(fault(adapter, "changes none of the model's matrices"));
        }
        if is_peft != source.settings.get("ssm.value_heads_grouped")?.unwrap_or(false) {
            lora.move_value_heads(&source.settings, is_peft)?;
        }
        Ok(lora)
    }

    /// For one whose rows are in the order of `model`'s, which may be a folder's: the same in GGUF's.
    pub fn in_gguf_order(mut self, model: &ModelFiles) -> Result<Self> {
        let settings = Source::open(model)?.settings;
        if settings.get("ssm.value_heads_grouped")? == Some(true) {
            self.move_value_heads(&settings, true)?;
        }
        Ok(self)
    }

    fn read_gguf(files: &ModelFiles) -> Result<Self> {
        let metadata = files.metadata();
        if (metadata.get("general.type")?, metadata.get("adapter.type")?) != (Some("adapter"), Some("lora")) {
            return Err(fault(files, "is not a LoRA adapter"));
        }
        if metadata.value("adapter.alora.invocation_tokens").is_some() {
            return Err(Error::Unsupported("activated LoRA (aLoRA)".into()));
        }
        let alpha = metadata.get("adapter.lora.alpha")?.unwrap_or(0.0);
        let mut pairs = BTreeMap::new();
        for (name, [a, b]) in paired(tensors(files)?, |name| name.rsplit_once(".lora_"), ["a", "b"])? {
            let scale = scale_for(alpha, b.columns());
            pairs.insert(name.clone(), LoraPair { a: flipped_if_table(&name, &a)?, b, scale });
        }
        Ok(Self { architecture: metadata.require("general.architecture")?, alpha, pairs })
    }

    /// The file that llama.cpp reads.
    pub fn writer(&self) -> Result<GgufWriter> {
        let metadata = Metadata::new()
            .with("general.architecture", self.architecture.as_str())
            .with("general.type", "adapter")
            .with("adapter.type", "lora")
            .with("adapter.lora.alpha", self.alpha);
        let mut tensors = Vec::new();
        for (name, LoraPair { a, b, scale }) in &self.pairs {
            let excess = scale / scale_for(self.alpha, b.columns());
            let b = if excess == 1.0 { b.clone() } else { mapped(b, |weight| weight * excess)? };
            tensors.push(flipped_if_table(name, a)?.renamed(format!("{name}.lora_a")));
            tensors.push(b.renamed(format!("{name}.lora_b")));
        }
        Ok(GgufWriter::new(metadata).with_tensors(tensors))
    }

    /// A folder and a GGUF file keep the delta rule's value heads in different orders.
    fn move_value_heads(&mut self, settings: &Settings, to_gguf: bool) -> Result<()> {
        let Some(values) = settings.optional_count("ssm.time_step_rank")? else { return Ok(()) };
        let keys = settings.count("ssm.group_count")?;
        let key_rows = 2 * keys * settings.count("ssm.state_size")?;
        let moved = |matrix: &Tensor, first: usize| {
            let rows = matrix.rows();
            if rows <= first || !(rows - first).is_multiple_of(values) || !values.is_multiple_of(keys) {
                // It will be refused for its shape.
                return Ok(matrix.clone());
            }
            // Dealing heads out the other way round gathers them again.
            matrix.select_rows(dealt(if to_gguf { keys } else { values / keys }, values, first, rows))
        };
        for (name, pair) in &mut self.pairs {
            match name.rsplit('.').nth(1) {
                Some("attn_qkv") => pair.b = moved(&pair.b, key_rows)?,
                Some("attn_gate" | "ssm_alpha" | "ssm_beta") => pair.b = moved(&pair.b, 0)?,
                Some("ssm_out") => pair.a = moved(&transposed(&pair.a)?, 0)?.transposed()?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn scale_for(alpha: f32, rank: usize) -> f32 {
    if alpha == 0.0 { 1.0 } else { alpha / rank as f32 }
}

fn transposed(matrix: &Tensor) -> Result<Tensor> {
    Ok(Tensor::from_f32(matrix.name(), matrix.shape(), &matrix.to_f32()).transposed()?)
}

/// llama.cpp looks a token up in `a` too, so there it has a row for each.
fn flipped_if_table(name: &str, a: &Tensor) -> Result<Tensor> {
    if name.ends_with("token_embd.weight") { transposed(a) } else { Ok(a.clone()) }
}

/// Pairs tensors whose names `split` into the same stem and each of the two `sides`.
pub(super) fn paired(
    tensors: Vec<Tensor>,
    split: impl Fn(&str) -> Option<(&str, &str)>,
    sides: [&str; 2],
) -> Result<BTreeMap<String, [Tensor; 2]>> {
    let mut halves: BTreeMap<String, [Option<Tensor>; 2]> = BTreeMap::new();
    for tensor in &tensors {
        let place = split(tensor.name())
            .and_then(|(stem, side)| Some((stem, sides.iter().position(|known| *known == side)?)));
        let stranger =
            || Error::tensor(tensor.name(), "is no part of a plain LoRA, which is all that Chaski applies");
        let (stem, side) = place.ok_or_else(stranger)?;
        if halves.entry(stem.to_owned()).or_default()[side].replace(tensor.clone()).is_some() {
            return Err(Error::tensor(tensor.name(), "is given twice"));
        }
    }
    let whole = |(stem, halves): (String, [Option<Tensor>; 2])| match halves {
        [Some(a), Some(b)] => Ok((stem, [a, b])),
        _ => Err(Error::tensor(&stem, "has only one of its two LoRA matrices")),
    };
    halves.into_iter().map(whole).collect()
}
