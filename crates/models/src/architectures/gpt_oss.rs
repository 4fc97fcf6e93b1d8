//! gpt-oss: attention with sinks, windowed in every other layer, and experts with a clamped gate.

use chaski_formats::{Tensor, WeightType};
use chaski_program::{Activation, NormKind::Rms, Pairing};

use super::Architecture;
use crate::Result;
use crate::layers::rope::{Rotary, Scaling};
use crate::layers::{Mixture, Net, SelfAttention};
use crate::source::folder::{Family, layout};

pub(super) const GPT_OSS: Architecture = Architecture::new("gpt-oss", Rms, gpt_oss, &[FOLDER]);

fn gpt_oss(net: &mut Net) -> Result<()> {
    let mut rotary = Rotary::read(net, Pairing::Halves)?;
    if let Scaling::Yarn(yarn) = &mut rotary.scaling {
        // It was trained without, and older files do not say so.
        yarn.truncate = net.settings.get("rope.scaling.yarn_truncate")?.unwrap_or(false);
    }
    let full = SelfAttention { rope: Some(rotary.add_to(net)?), ..SelfAttention::new(net)? };
    let window = net.settings.length("attention.sliding_window")?;
    let is_windowed =
        net.settings.layer_pattern("attention.sliding_window_pattern", net.description.layers, 2)?;
    let mixture = Mixture::new(net, Activation::ClampedSwish { sharpness: 1.702, limit: 7.0 }, true)?;
    net.decoder(|net, x| {
        let mut attention = full.clone().with_window(is_windowed[net.layer].then_some(window));
        attention.scores.sinks = Some(net.vector("attn_sinks.weight")?);
        let x = net.pre_norm(x, "attn_norm", &attention)?;
        net.pre_norm(x, "post_attention_norm", &mixture)
    })
}

const FOLDER: Family = Family {
    names: &[
        ("self_attn.sinks", "attn_sinks.weight"),
        ("post_attention_layernorm", "post_attention_norm"),
        ("mlp.router", "ffn_gate_inp"),
        ("mlp.experts.gate_up_proj_bias", "ffn_gate_up_exps.bias"),
        ("mlp.experts.down_proj_bias", "ffn_down_exps.bias"),
    ],
    // Its experts' gates alternate with what they gate.
    weights: |_, _, weights| {
        weights.rewrite(&["ffn_down_exps.weight"], |stack| Ok(by_output(stack)?.0))?;
        weights.rewrite(&["ffn_gate_up_exps.weight"], |stack| {
            let (rows, outputs) = by_output(stack)?;
            gates_first(&rows, outputs)
        })?;
        weights.rewrite(&["ffn_gate_up_exps.bias"], |stack| {
            gates_first(&stack.reshaped(&[stack.rows() * stack.columns()])?, stack.columns())
        })
    },
    ..Family::of(&["gpt_oss"])
};

/// One matrix with a row for each output of each expert, and how many an expert has. In MXFP4 they
/// are stored so, and as floats the other way round.
fn by_output(stack: &Tensor) -> Result<(Tensor, usize)> {
    match (stack.weight_type(), stack.shape()) {
        (WeightType::MXFP4, &[_, outputs, inputs]) => Ok((stack.reshaped(&[stack.rows(), inputs])?, outputs)),
        _ => Ok((layout::transposed_stack(stack)?, stack.columns())),
    }
}

fn gates_first(rows: &Tensor, outputs: usize) -> Result<Tensor> {
    layout::reordered(rows, &crate::grouping::ungrouped(outputs / 2, &[1, 1]))
}
