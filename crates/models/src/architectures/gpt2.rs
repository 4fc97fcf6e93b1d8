//! GPT-2, and the models of code that keep its layer.

use chaski_program::{Activation, Lookup, NormKind::Layer, Pairing};

use super::Architecture;
use crate::Result;
use crate::layers::{FeedForward, Net, SelfAttention};
use crate::source::folder::{Family, Names, layout};

pub(super) const GPT2: Architecture = Architecture::new("gpt2", Layer, gpt2, &[GPT2_FOLDER]);
pub(super) const STARCODER: Architecture = Architecture::new("starcoder", Layer, gpt2, &[STARCODER_FOLDER]);
pub(super) const CODESHELL: Architecture = Architecture::new("codeshell", Layer, codeshell, &[]);

fn gpt2(net: &mut Net) -> Result<()> {
    let (attention, network) = (SelfAttention::new(net)?, FeedForward::plain(net, Activation::GeluTanh)?);
    let x = net.embed()?;
    let x = net.add_embedding(x, "position_embd", Lookup::Position)?;
    net.decoder_from(x, |net, x| net.sequential(x, &attention, &network))
}

fn codeshell(net: &mut Net) -> Result<()> {
    // Some files keep the tied table under its other name.
    if !net.has("token_embd") {
        net.weights.rename("output.weight", "token_embd.weight");
    }
    let attention = SelfAttention::rotary(net, Pairing::Halves)?;
    let network = FeedForward::plain(net, Activation::GeluTanh)?;
    net.decoder(|net, x| net.sequential(x, &attention, &network))
}

const NAMES: Names = &[
    ("wte", "token_embd"),
    ("wpe", "position_embd"),
    ("ln_1", "attn_norm"),
    ("attn.c_attn", "attn_qkv"),
    ("attn.c_proj", "attn_output"),
    ("ln_2", "ffn_norm"),
    ("mlp.c_fc", "ffn_up"),
    ("mlp.c_proj", "ffn_down"),
    ("ln_f", "output_norm"),
];

const GPT2_FOLDER: Family = Family {
    names: NAMES,
    settings: |config, settings| {
        if config.get("scale_attn_weights")? == Some(false) {
            settings.set("attention.scale", 1.0);
        }
        config.only("scale_attn_by_inverse_layer_idx", false)
    },
    // Its layers are `Conv1D` modules, which keep a row for each input.
    weights: |_, _, weights| {
        let matrices = ["attn_qkv.weight", "attn_output.weight", "ffn_up.weight", "ffn_down.weight"];
        weights.rewrite(&matrices, |matrix| Ok(matrix.transposed()?))
    },
    ..Family::of(&["gpt2"])
};

const STARCODER_FOLDER: Family =
    Family { model_types: &["gpt_bigcode"], weights: layout::ungroup_heads, ..GPT2_FOLDER };
