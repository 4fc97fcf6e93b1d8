//! T5: an encoder, and a decoder that also attends to it. Positions are a learned bias on scores.

use chaski_formats::Tensor;
use chaski_program::{Activation, KvSlot, NormKind::Rms, Retention, Role, Rows, ScoreBias, Value};

use super::Architecture;
use crate::layers::{FeedForward, Linear, Net, SelfAttention, expect_shape};
use crate::source::folder::Family;
use crate::{Kind, Result};

pub(super) const T5: Architecture = Architecture::new("t5", Rms, t5, &[FOLDER]).of_kind(Kind::EncoderDecoder);

/// The furthest that the last bucket of offsets may start. Released models use 128.
const MAX_REACH: usize = 1024;

fn t5(net: &mut Net) -> Result<()> {
    let mut attention = SelfAttention::new(net)?;
    attention.scores.scale = 1.0;
    let network = if net.has("enc.blk.0.ffn_gate") {
        FeedForward::gated(net, Activation::GeluTanh)?
    } else {
        FeedForward::plain(net, Activation::Relu)?
    };
    let layers = net.settings.optional_count("decoder_block_count")?.unwrap_or(net.description.layers);
    let slots = encoder(net, attention.clone(), &network, layers)?;
    decoder(net, attention, &network, &slots)
}

/// Writes the encoder's pass, which ends by storing each decoder layer's view of its result.
fn encoder(
    net: &mut Net,
    mut attention: SelfAttention,
    network: &FeedForward,
    views: usize,
) -> Result<Vec<KvSlot>> {
    net.scratch = Some((Retention::Encoder, None));
    let x = net.embed()?;
    let x = net.stack("enc.blk", net.description.layers, false, x, |net, x| {
        let x = attend_to_self(net, x, &mut attention, false)?;
        net.pre_norm(x, "ffn_norm", network)
    })?;
    let hidden = net.norm("enc.output_norm", x)?;
    let mut slots = Vec::new();
    for layer in 0..views {
        net.set_scope(format!("dec.blk.{layer}."));
        let matrices = [Linear::take(net, "cross_attn_k")?, Linear::take(net, "cross_attn_v")?];
        let [key, value] = Linear::apply_all(matrices, net, hidden)?;
        net.scratch = Some((Retention::Encoder, None));
        slots.push(attention.store(net, key, value));
    }
    net.scratch = None;
    net.set_scope(String::new());
    let hidden = net.ops.select(hidden, Rows::Outputs);
    net.ops.end_pass(Role::Encoder, false, hidden, None);
    Ok(slots)
}

fn decoder(
    net: &mut Net,
    mut attention: SelfAttention,
    network: &FeedForward,
    slots: &[KvSlot],
) -> Result<()> {
    let mut cross = attention.clone();
    cross.scores.cross = true;
    let x = net.embed()?;
    // Rows narrow only after the last cross-attention, which needs every token's.
    let x = net.stack("dec.blk", slots.len(), false, x, |net, x| {
        let x = attend_to_self(net, x, &mut attention, true)?;
        net.discard("cross_attn_rel_b.");
        net.narrows = net.layer + 1 == slots.len();
        let x = net.pre_norm(x, "cross_attn_norm", &|net: &mut Net, input: Value| {
            let query = net.linear("cross_attn_q", input)?;
            let heads = cross.attend(net, query, slots[net.layer]);
            net.linear("cross_attn_o", heads)
        })?;
        net.pre_norm(x, "ffn_norm", network)
    })?;
    let hidden = net.norm("dec.output_norm", x)?;
    let is_scaled = net.settings.get("scale_decoder_outputs")?.unwrap_or(!net.has("output"));
    let hidden =
        net.ops.scale(hidden, if is_scaled { 1.0 / (net.description.width as f32).sqrt() } else { 1.0 });
    net.head(hidden)
}

/// A stack's first layer has the bias, and later ones keep it unless they have their own.
fn attend_to_self(net: &mut Net, x: Value, attention: &mut SelfAttention, causal: bool) -> Result<Value> {
    if net.layer == 0 || net.has("attn_rel_b") {
        let buckets = net.tensor("attn_rel_b.weight")?;
        let reach = net.settings.optional_count("attention.relative_max_distance")?.unwrap_or(128);
        if reach > MAX_REACH {
            return Err(net
                .settings
                .fault("attention.relative_max_distance", format!("is over {MAX_REACH}")));
        }
        attention.scores.bias = Some(bias_table(&buckets, attention.heads, reach, causal)?);
    }
    net.pre_norm(x, "attn_norm", &|net: &mut Net, input: Value| {
        let projected = attention.project(net, input)?;
        let heads = attention.mix(net, projected)?;
        net.linear("attn_o", heads)
    })
}

fn bias_table(buckets: &Tensor, heads: usize, reach: usize, causal: bool) -> Result<ScoreBias> {
    expect_shape(buckets, &[buckets.rows().max(4), heads])?;
    let (count, terms) = (if causal { buckets.rows() } else { buckets.rows() / 2 }, buckets.to_f32());
    // Near distances have a bucket each, and further ones share buckets that grow geometrically.
    let exact = count / 2;
    let bucket_at = |distance: usize| {
        let growth = (distance as f32 / exact as f32).ln() / (reach as f32 / exact as f32).ln();
        let shared = exact.saturating_add((growth * (count - exact) as f32) as usize);
        if distance < exact { distance } else { shared.min(count - 1) }
    };
    let bucket = |index: usize| match index.checked_sub(reach) {
        None | Some(0) => bucket_at(reach - index),
        Some(_) if causal => 0,
        Some(ahead) => count + bucket_at(ahead),
    };
    let (terms, bucket) = (&terms, &bucket);
    let of_head = |head| (0..=2 * reach).map(move |index| terms[bucket(index) * heads + head]);
    Ok(ScoreBias::Table { reach, terms: (0..heads).flat_map(of_head).collect() })
}

const FOLDER: Family = Family {
    defaults: r#"{"n_positions": 512}"#,
    stacks: &[("encoder.block", "enc.blk"), ("decoder.block", "dec.blk")],
    names: &[
        ("shared", "token_embd"),
        ("encoder.embed_tokens", "token_embd"),
        ("encoder.final_layer_norm", "enc.output_norm"),
        ("decoder.final_layer_norm", "dec.output_norm"),
        ("layer.0.layer_norm", "attn_norm"),
        ("layer.0.SelfAttention.relative_attention_bias", "attn_rel_b"),
        ("layer.0.SelfAttention.#", "attn_#"),
        ("layer.1.layer_norm", "cross_attn_norm"),
        ("layer.1.EncDecAttention.relative_attention_bias", "cross_attn_rel_b"),
        ("layer.1.EncDecAttention.#", "cross_attn_#"),
        ("layer.2.layer_norm", "ffn_norm"),
        ("layer.#.DenseReluDense.wi", "ffn_up"),
        ("layer.#.DenseReluDense.wi_0", "ffn_gate"),
        ("layer.#.DenseReluDense.wi_1", "ffn_up"),
        ("layer.#.DenseReluDense.wo", "ffn_down"),
    ],
    settings: |config, settings| {
        let is_tied = config.get("tie_word_embeddings")?.unwrap_or(true);
        settings.set("scale_decoder_outputs", config.get("scale_decoder_outputs")?.unwrap_or(is_tied));
        Ok(())
    },
    // Norms are numbered within a layer, and an encoder's has no cross-attention before its network.
    weights: |_, settings, weights| {
        for scope in (0..settings.count("block_count")?).map(|layer| format!("enc.blk.{layer}")) {
            weights.rename(&format!("{scope}.cross_attn_norm.weight"), &format!("{scope}.ffn_norm.weight"));
        }
        Ok(())
    },
    ..Family::of(&["t5"])
};
