//! The decoders that know positions by ALiBi.

use chaski_program::NormKind::{Layer, Rms};
use chaski_program::{Activation, Value};

use super::Architecture;
use crate::Result;
use crate::layers::{FeedForward, Net, SelfAttention};
use crate::source::folder::{Family, layout};

pub(super) const BAICHUAN: Architecture = Architecture::new("baichuan", Rms, baichuan, &[]);
pub(super) const BLOOM: Architecture = Architecture::new("bloom", Layer, bloom, &[BLOOM_FOLDER]);
pub(super) const MPT: Architecture = Architecture::new("mpt", Layer, mpt, &[MPT_FOLDER]);
pub(super) const REFACT: Architecture = Architecture::new("refact", Rms, refact, &[]);

const USUAL_STEPS: f32 = 8.0;

/// The 13B model has ALiBi and the 7B model RoPE. Only their depth tells them apart.
fn baichuan(net: &mut Net) -> Result<()> {
    if net.description.layers == 40 { refact(net) } else { (super::llama::LLAMA.build)(net) }
}

fn refact(net: &mut Net) -> Result<()> {
    let (attention, network) =
        (SelfAttention::alibi(net, USUAL_STEPS)?, FeedForward::gated(net, Activation::Silu)?);
    net.decoder(|net, x| net.sequential(x, &attention, &network))
}

fn bloom(net: &mut Net) -> Result<()> {
    let attention = SelfAttention::alibi(net, USUAL_STEPS)?;
    let network = FeedForward::plain(net, Activation::GeluTanh)?;
    let x = net.embed()?;
    let x = net.norm("token_embd_norm", x)?;
    net.decoder_from(x, |net, x| net.sequential(x, &attention, &network))
}

fn mpt(net: &mut Net) -> Result<()> {
    let steps = net.settings.positive("attention.max_alibi_bias")?;
    let attention = SelfAttention::alibi(net, net.settings.required("attention.max_alibi_bias", steps)?)?;
    let limit = net.settings.positive("attention.clamp_kqv")?;
    let clamped = |net: &mut Net, input: Value| {
        let projected = attention.project(net, input)?;
        let projected =
            projected.map(|x| limit.map_or(x, |limit| net.ops.activate(Activation::Clamp(limit), x)));
        let heads = attention.mix(net, projected)?;
        net.linear("attn_output", heads)
    };
    let network = FeedForward::plain(net, Activation::Gelu)?;
    net.decoder(|net, x| net.sequential(x, &clamped, &network))
}

const BLOOM_FOLDER: Family = Family {
    defaults: r#"{"seq_length": 2048}"#,
    names: &[
        ("word_embeddings", "token_embd"),
        ("word_embeddings_layernorm", "token_embd_norm"),
        ("self_attention.query_key_value", "attn_qkv"),
        ("self_attention.dense", "attn_output"),
        ("mlp.dense_h_to_4h", "ffn_up"),
        ("mlp.dense_4h_to_h", "ffn_down"),
        ("ln_f", "output_norm"),
    ],
    settings: |config, _| config.only("apply_residual_connection_post_layernorm", false),
    weights: layout::ungroup_heads,
    ..Family::of(&["bloom"])
};

const MPT_FOLDER: Family = Family {
    defaults: r#"{"layer_norm_epsilon": 1e-5, "attn_config.alibi_bias_max": 8}"#,
    stacks: &[("blocks", "blk")],
    names: &[
        ("wte", "token_embd"),
        ("norm_1", "attn_norm"),
        ("attn.Wqkv", "attn_qkv"),
        ("attn.out_proj", "attn_output"),
        ("norm_2", "ffn_norm"),
        ("ffn.up_proj", "ffn_up"),
        ("ffn.down_proj", "ffn_down"),
        ("norm_f", "output_norm"),
    ],
    settings: |config, _| config.only("attn_config.alibi", true),
    ..Family::of(&["mpt"])
};
