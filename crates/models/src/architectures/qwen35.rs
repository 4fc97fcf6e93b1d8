//! Qwen 3.5: the gated delta rule in most layers, and gated attention in the rest.

use chaski_program::{Activation, NormKind::Rms, Pairing, Value};

use super::Architecture;
use crate::Result;
use crate::layers::{DenseOrMixture, GatedDelta, Linear, Net, SelfAttention, Sublayer};
use crate::source::folder::{Family, layout};

pub(super) const QWEN35: Architecture = Architecture::new("qwen35", Rms, qwen35, &[FOLDER]);
pub(super) const QWEN35_MOE: Architecture =
    Architecture::new("qwen35moe", Rms, qwen35, &[Family { model_types: &["qwen3_5_moe_text"], ..FOLDER }]);

fn qwen35(net: &mut Net) -> Result<()> {
    let attention =
        GatedAttention(SelfAttention { head_norms: true, ..SelfAttention::rotary(net, Pairing::Halves)? });
    let (recurrent, network) = (GatedDelta::new(net)?, DenseOrMixture::swiglu(net, true)?);
    net.decoder(|net, x| {
        let mixer: &dyn Sublayer = if net.has("ssm_out") { &recurrent } else { &attention };
        let x = net.pre_norm(x, "attn_norm", mixer)?;
        net.pre_norm(x, "post_attention_norm", &network)
    })
}

/// Each query head comes with a gate for its result.
struct GatedAttention(SelfAttention);

impl Sublayer for GatedAttention {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let SelfAttention { heads, head_width, .. } = self.0;
        let [both, key, value] = self.0.matrices(net, 2 * heads * head_width)?;
        let [query, gate] = both.split_groups(heads, [("attn_q", head_width), ("attn_gate", head_width)])?;
        let [query, key, value, gate] = Linear::apply_all([query, key, value, gate], net, input)?;
        let heads = self.0.mix(net, [query, key, value])?;
        let gate = net.narrow(gate);
        let gated = net.ops.gate(Activation::Sigmoid, gate, heads);
        net.linear("attn_output", gated)
    }
}

const FOLDER: Family = Family {
    defaults: r#"{"partial_rotary_factor": 0.25}"#,
    names: &[
        ("linear_attn.in_proj_qkv", "attn_qkv"),
        ("linear_attn.in_proj_z", "attn_gate"),
        ("linear_attn.in_proj_a", "ssm_alpha"),
        ("linear_attn.in_proj_b", "ssm_beta"),
        ("linear_attn.conv1d", "ssm_conv1d"),
        ("linear_attn.dt_bias", "ssm_dt.bias"),
        ("linear_attn.A_log", "ssm_a"),
        ("linear_attn.norm", "ssm_norm"),
        ("linear_attn.out_proj", "ssm_out"),
        ("post_attention_layernorm", "post_attention_norm"),
        ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
        ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
        ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
        ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
    ],
    // GGUF deals value heads out to key heads in turn. Doing that here would mean moving columns.
    settings: |_, settings| {
        settings.set("ssm.value_heads_grouped", true);
        Ok(())
    },
    weights: |_, _, weights| {
        let norms = ["attn_norm", "attention_norm", "q_norm", "k_norm", "output_norm"]
            .map(|norm| format!("{norm}.weight"));
        weights.rewrite(&norms.each_ref().map(String::as_str), layout::add_one)?;
        weights.rewrite(&["ssm_a"], |logarithms| layout::mapped(logarithms, |log| -log.exp()))
    },
    ..Family::of(&["qwen3_5_text"])
};
