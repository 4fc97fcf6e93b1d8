//! Which type each tensor takes in a [`Mix`]. The choices are those of llama.cpp, so that a name
//! such as Q4_K_M means the same size and quality from either.

use chaski_formats::{Mix, Tensor, WeightType};

use crate::Result;
use crate::source::{Settings, Weights};

/// Parts of the names of matrices whose rounding would save little and cost much, or that
/// llama.cpp reads only as floats.
const SPARED: [&str; 8] = [
    "_norm.weight",
    "ffn_gate_inp",
    "position_embd",
    "token_types",
    "attn_rel_b",
    "ssm_conv1d",
    "shortconv.conv.",
    "per_layer_model_proj",
];

pub(crate) fn is_spared(name: &str, tensor: &Tensor) -> bool {
    tensor.rows() < 2
        || !name.ends_with(".weight")
        || name.starts_with("cls")
        || SPARED.iter().any(|part| name.contains(part))
}

/// The stack and the layer in a name such as `dec.blk.3.attn_v.weight`.
pub(crate) fn place(name: &str) -> Option<(&str, usize)> {
    let (stack, rest) = name.split_once("blk.")?;
    Some((stack, rest.split('.').next()?.parse::<u16>().ok()?.into()))
}

/// The layers that have weights, a prediction head's included.
pub(crate) fn layer_count(weights: &Weights) -> usize {
    weights.iter().filter_map(|(name, _)| place(name)).map(|(_, layer)| layer + 1).max().unwrap_or(0)
}

/// The facts about a model that a mix depends on.
pub(crate) struct Mixer {
    layers: usize,
    /// The places of the layers that compute values, in order.
    value_layers: Vec<(String, usize)>,
    queries_per_key: usize,
    has_eight_experts: bool,
    is_tied: bool,
}

fn computes_values(name: &str) -> bool {
    ["attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight"].iter().any(|end| name.ends_with(end))
}

impl Mixer {
    pub fn new(settings: &Settings, weights: &Weights) -> Result<Self> {
        let places =
            weights.iter().filter(|(name, _)| computes_values(name)).filter_map(|(name, _)| place(name));
        let mut value_layers: Vec<_> = places.map(|(stack, layer)| (stack.to_owned(), layer)).collect();
        value_layers.sort();
        let (layers, heads) = (layer_count(weights), settings.count("attention.head_count")?);
        let key_heads = value_layers.iter().find_map(|(_, layer)| weights.key_heads(*layer, heads));
        Ok(Self {
            layers,
            value_layers,
            queries_per_key: heads / key_heads.unwrap_or(heads).max(1),
            has_eight_experts: settings.optional_count("expert_count")? == Some(8),
            is_tied: weights.get("output.weight").is_none(),
        })
    }

    /// The tensor as the mix has it, encoded when its rows are read.
    pub fn convert(&self, mix: Mix, name: &str, tensor: &Tensor) -> Result<Tensor> {
        use WeightType::*;
        // Models come in MXFP4 because they were trained for it, so any other rounding only loses.
        let is_kept = tensor.weight_type() == MXFP4 && mix.main_type().coding().is_some();
        if is_kept || is_spared(name, tensor) {
            return Ok(tensor.clone());
        }
        let wanted =
            if mix.main_type().coding().is_some() { self.wanted(mix, name) } else { mix.main_type() };
        let with_smaller_blocks = match wanted {
            IQ4_XS => IQ4_NL,
            Q4_K => Q5_0,
            Q5_K => Q5_1,
            Q6_K => Q8_0,
            other => other,
        };
        let fits = |kind: &WeightType| tensor.columns().is_multiple_of(kind.block_weights());
        Ok(tensor.converted([wanted, with_smaller_blocks].into_iter().find(fits).unwrap_or(F16))?)
    }

    fn wanted(&self, mix: Mix, name: &str) -> WeightType {
        use WeightType::*;
        let (is_medium, is_uneven) =
            (matches!(mix, Mix::Q4_K_M | Mix::Q5_K_M), matches!(mix, Mix::IQ4_NL | Mix::IQ4_XS));
        let (stack, layer) = place(name).unwrap_or_default();
        let finer = if name == "output.weight" || self.is_tied && name.ends_with("token_embd.weight") {
            (mix != Mix::Q8_0).then_some(Q6_K)
        } else if self.has_eight_experts && (computes_values(name) || name.ends_with("attn_k.weight")) {
            Some(Q8_0)
        } else if computes_values(name) {
            let rank = self.value_layers.partition_point(|other| (&*other.0, other.1) < (stack, layer));
            // In the 70B models these matrices are small beside the rest.
            let is_cheap = self.layers == 80 && self.queries_per_key > 1;
            match mix {
                _ if is_medium && is_sensitive(rank, self.value_layers.len()) => Some(Q6_K),
                Mix::Q4_K_M => is_cheap.then_some(Q5_K),
                Mix::Q4_K_S => (is_cheap || rank < 4).then_some(Q5_K),
                _ => (is_uneven && self.queries_per_key >= 4).then_some(Q5_K),
            }
        } else if name.contains("ffn_down") && is_medium {
            is_sensitive(layer, self.layers).then_some(Q6_K)
        } else if name.contains("ffn_down") {
            ((is_uneven || mix == Mix::Q4_K_S) && layer < self.layers / 8).then_some(Q5_K)
        } else {
            let has_four_bits = is_uneven || mix.main_type() == Q4_K;
            (self.has_eight_experts && has_four_bits && name.ends_with("attn_output.weight")).then_some(Q5_K)
        };
        finer.unwrap_or(mix.main_type())
    }
}

/// The first and last eighths of the layers, and every third between them.
fn is_sensitive(layer: usize, layers: usize) -> bool {
    layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2
}
