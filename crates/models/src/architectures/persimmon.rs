//! Persimmon: a squared ReLU, and RoPE over half of each normed head.

use chaski_program::{Activation, NormKind::Layer, Pairing, Value};

use super::Architecture;
use crate::Result;
use crate::layers::rope::Rotary;
use crate::layers::{FeedForward, Linear, Net, SelfAttention};
use crate::source::folder::Family;

pub(super) const PERSIMMON: Architecture = Architecture::new("persimmon", Layer, persimmon, &[FOLDER]);

fn persimmon(net: &mut Net) -> Result<()> {
    let rotary = Rotary::read(net, Pairing::Halves)?;
    // Early files give the whole head's width as the part that turns.
    let rope = Some(Rotary { width: rotary.width.min(rotary.head_width / 2), ..rotary }.add_to(net)?);
    let attention = SelfAttention { rope, head_norms: true, ..SelfAttention::new(net)? };
    let mixer = |net: &mut Net, input: Value| {
        let parts = ["attn_q", "attn_k", "attn_v"].map(|name| (name, attention.head_width));
        let matrices = Linear::take(net, "attn_qkv")?.split_groups(attention.heads, parts)?;
        let projected = Linear::apply_all(matrices, net, input)?;
        let heads = attention.mix(net, projected)?;
        net.linear("attn_output", heads)
    };
    let network = FeedForward::plain(net, Activation::ReluSquared)?;
    net.decoder(|net, x| net.sequential(x, &mixer, &network))
}

const FOLDER: Family = Family {
    names: &[
        ("self_attn.query_key_value", "attn_qkv"),
        ("self_attn.q_layernorm", "attn_q_norm"),
        ("self_attn.k_layernorm", "attn_k_norm"),
        ("self_attn.dense", "attn_output"),
        ("mlp.dense_h_to_4h", "ffn_up"),
        ("mlp.dense_4h_to_h", "ffn_down"),
        ("final_layernorm", "output_norm"),
    ],
    ..Family::of(&["persimmon"])
};
