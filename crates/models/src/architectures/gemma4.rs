//! Gemma 4: Gemma 3's layer, with keys and values that late layers borrow, an embedding for each
//! layer, and experts beside the dense network.

use std::cell::Cell;

use chaski_program::{Activation, KvSlot, Norm, NormKind::Rms, Op, Value};
use serde_json::{Map, Value as Json};

use super::gemma3::{self, Layers};
use super::{Architecture, gemma4_assistant};
use crate::layers::{FeedForward, Linear, Mixture, Net, Normed, SelfAttention, Sublayer};
use crate::source::Settings;
use crate::source::folder::{Config, Family};
use crate::{Error, Result};

pub(super) const GEMMA4: Architecture = Architecture::new("gemma4", Rms, gemma4, &[FOLDER]);

fn gemma4(net: &mut Net) -> Result<()> {
    let mut layers = Layers::new(net)?;
    layers.set_scale(1.0);
    let borrowing = net.settings.optional_count("attention.shared_kv_layers")?.unwrap_or(0);
    let dense = FeedForward::gated(net, Activation::GeluTanh)?;
    let experts = net.settings.optional_count("expert_count")?;
    let mixture = experts.map(|_| Mixture::new(net, dense.activation, true)).transpose()?;
    // The slots of the latest full layer and the latest windowed one.
    let latest = [Cell::new(None), Cell::new(None)];

    let x = gemma3::embed(net)?;
    let extras = net.has("per_layer_model_proj").then(|| layer_embeddings(net, x)).transpose()?;
    net.decoder_from(x, |net, x| {
        // Layers that store nothing are of no use to later tokens, so they run only for outputs.
        net.narrows = net.layer + 1 + borrowing >= net.description.layers;
        let attention = Attention {
            heads: layers.attention(net.layer),
            slot: &latest[usize::from(layers.is_windowed[net.layer])],
            borrows: net.layer + borrowing >= net.description.layers,
        };
        let mut x = match mixture.as_ref().filter(|_| net.has("ffn_gate_inp")) {
            Some(mixture) => with_experts(net, x, &attention, &dense, mixture)?,
            None => gemma3::sandwich(net, x, &attention, &dense)?,
        };
        if let Some(extras) = extras {
            x = add_layer_embedding(net, x, extras, dense.activation)?;
        }
        Ok(scale_output(net, x))
    })?;
    net.prediction_head.map_or(Ok(()), |head| gemma4_assistant::add_pass(net, head, &latest))
}

pub(super) fn scale_output(net: &mut Net, x: Value) -> Value {
    let factors = net.optional_vector("layer_output_scale.weight");
    factors.map_or(x, |factors| net.ops.push(Op::Scale { input: x, factors }))
}

pub(super) type Latest = Cell<Option<KvSlot>>;

pub(super) struct Attention<'a> {
    pub heads: &'a SelfAttention,
    pub slot: &'a Latest,
    pub borrows: bool,
}

impl Attention<'_> {
    /// Stores the layer's own keys and values, and gives its queries.
    fn store(&self, net: &mut Net, input: Value) -> Result<Value> {
        let [query, key, value] = if net.has("attn_v") || net.has("attn_qkv") {
            self.heads.project(net, input)?
        } else {
            let (query, key) = (net.linear("attn_q", input)?, net.linear("attn_k", input)?);
            [query, key, key]
        };
        let norm = net.plain_norm(self.heads.head_width);
        let value = net.ops.push(Op::Norm { input: value, norm });
        let key = self.heads.prepare(net, "attn_k_norm", key)?;
        self.slot.set(Some(self.heads.store(net, key, value)));
        Ok(query)
    }
}

impl Sublayer for Attention<'_> {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let query = if self.borrows {
            net.discard("attn_k");
            net.discard("attn_v");
            net.linear("attn_q", input)?
        } else {
            self.store(net, input)?
        };
        let no_lender = || net.settings.fault("attention.shared_kv_layers", "leaves no layer to share");
        let slot = self.slot.get().ok_or_else(no_lender)?;
        let query = self.heads.prepare(net, "attn_q_norm", query)?;
        let heads = self.heads.attend(net, query, slot);
        net.linear("attn_output", heads)
    }
}

fn with_experts(
    net: &mut Net,
    x: Value,
    mixer: &Attention,
    dense: &FeedForward,
    mixture: &Mixture,
) -> Result<Value> {
    let x = net.pre_norm(x, "attn_norm", &Normed(mixer, "post_attention_norm"))?;
    let normed = net.norm("ffn_norm", x)?;
    let shared = Normed(dense, "post_ffw_norm_1").apply(net, normed)?;

    let width = net.description.width;
    let weight =
        net.vector("ffn_gate_inp.scale")?.iter().map(|scale| scale / (width as f32).sqrt()).collect();
    // It scales the router's input, where others of its name scale a product.
    net.discard("ffn_gate_inp.scale");
    let norm = Norm { weight: Some(weight), ..net.plain_norm(width) };
    let routed_by = net.ops.push(Op::Norm { input: x, norm });
    let scores = net.linear("ffn_gate_inp", routed_by)?;
    let normed = net.norm("pre_ffw_norm_2", x)?;
    let routed = mixture.routed(net, normed, scores)?;
    let routed = net.norm("post_ffw_norm_2", routed)?;

    let both = net.ops.add(shared, routed);
    let branch = net.norm("post_ffw_norm", both)?;
    Ok(net.ops.add(x, branch))
}

/// Every layer's own embedding of each token, side by side.
fn layer_embeddings(net: &mut Net, x: Value) -> Result<Value> {
    let projection = Linear::take(net, "per_layer_model_proj")?;
    let width = projection.rows_in_each(net.description.layers)?;
    let projected = projection.apply(net, x)?;
    let projected = net.ops.scale(projected, 1.0 / (net.description.width as f32).sqrt());
    let projected = net.group_norm("per_layer_proj_norm", projected, width)?;
    let looked_up = net.embed_from("per_layer_token_embd")?;
    let looked_up = net.ops.scale(looked_up, (width as f32).sqrt());
    let sum = net.ops.add(projected, looked_up);
    Ok(net.ops.scale(sum, std::f32::consts::FRAC_1_SQRT_2))
}

fn add_layer_embedding(net: &mut Net, x: Value, all: Value, activation: Activation) -> Result<Value> {
    let width = net.width(all) / net.description.layers;
    let own = net.ops.columns(all, net.layer * width..(net.layer + 1) * width);
    let own = net.narrow(own);
    let gate = net.linear("inp_gate", x)?;
    let gated = net.ops.gate(activation, gate, own);
    let projected = net.linear("proj", gated)?;
    let branch = net.norm("post_norm", projected)?;
    Ok(net.ops.add(x, branch))
}

pub(super) const FOLDER: Family = Family {
    names: &[
        ("embed_tokens_per_layer", "per_layer_token_embd"),
        ("per_layer_model_projection", "per_layer_model_proj"),
        ("per_layer_projection_norm", "per_layer_proj_norm"),
        ("post_attention_layernorm", "post_attention_norm"),
        ("pre_feedforward_layernorm", "ffn_norm"),
        ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
        ("post_feedforward_layernorm", "post_ffw_norm"),
        ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
        ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
        ("router.proj", "ffn_gate_inp"),
        ("router.scale", "ffn_gate_inp.scale"),
        ("router.per_expert_scale", "ffn_down_exps.scale"),
        ("experts.gate_up_proj", "ffn_gate_up_exps.weight"),
        ("experts.down_proj", "ffn_down_exps.weight"),
        ("per_layer_input_gate", "inp_gate"),
        ("per_layer_projection", "proj"),
        ("post_per_layer_input_norm", "post_norm"),
        ("layer_scalar", "layer_output_scale.weight"),
        ("pre_projection", "nextn.pre_projection"),
        ("post_projection", "nextn.post_projection"),
    ],
    settings: head_widths,
    ..Family::of(&["gemma4_text", "gemma4_unified_text"])
};

/// `head_dim` is the windowed layers', and the others' is in one of two places.
fn head_widths(config: &Config, settings: &mut Settings) -> Result<()> {
    if config.value("use_bidirectional_attention").is_some_and(|tokens| tokens == "all") {
        return Err(Error::Unsupported("Gemma 4 with bidirectional attention".into()));
    }
    let windowed: u64 = config.require("head_dim")?;
    let overrides: Map<String, Json> = config.get("per_layer_config")?.unwrap_or_default();
    let overridden = overrides.values().find_map(|layer| layer["head_dim"].as_u64());
    settings.set("attention.key_length_swa", windowed);
    settings.set("attention.key_length", config.get("global_head_dim")?.or(overridden).unwrap_or(windowed));
    Ok(())
}
