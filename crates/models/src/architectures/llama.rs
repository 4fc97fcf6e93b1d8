//! Llama, and the families that differ from it only in their settings.

use chaski_program::{NormKind::Rms, Pairing};

use super::Architecture;
use crate::Result;
use crate::layers::{DenseOrMixture, Net, SelfAttention};
use crate::source::folder::{Family, layout};

pub(super) const LLAMA: Architecture =
    Architecture::new("llama", Rms, llama, &[folder(&["llama", "mistral", "mixtral"])]);
pub(super) const MISTRAL3: Architecture =
    Architecture::new("mistral3", Rms, llama, &[folder(&["ministral3"])]);
pub(super) const GRANITE: Architecture = Architecture::new("granite", Rms, granite, &[folder(&["granite"])]);
pub(super) const SMOLLM3: Architecture = Architecture::new("smollm3", Rms, smollm3, &[folder(&["smollm3"])]);

fn llama(net: &mut Net) -> Result<()> {
    let attention = SelfAttention::rotary(net, Pairing::Adjacent)?.with_window(SelfAttention::window(net)?);
    let network = DenseOrMixture::swiglu(net, true)?;
    net.decoder(|net, x| net.sequential(x, &attention, &network))
}

/// Its multipliers are settings that the shared layers read.
fn granite(net: &mut Net) -> Result<()> {
    if net.settings.get("rope.scaling.finetuned")? == Some(false) {
        return Err(net.settings.fault("rope.scaling.finetuned", "turns RoPE off, which is not supported"));
    }
    llama(net)
}

/// Every fourth layer has no RoPE.
fn smollm3(net: &mut Net) -> Result<()> {
    let turns = net.settings.layer_pattern("attention.rope_pattern", net.description.layers, 4)?;
    let (rotary, still) = (SelfAttention::rotary(net, Pairing::Adjacent)?, SelfAttention::new(net)?);
    let network = DenseOrMixture::swiglu(net, true)?;
    net.decoder(|net, x| net.sequential(x, if turns[net.layer] { &rotary } else { &still }, &network))
}

const fn folder(model_types: &'static [&'static str]) -> Family {
    Family {
        defaults: r#"{"rms_norm_eps": 1e-6, "max_position_embeddings": 2048}"#,
        names: &[
            ("block_sparse_moe.gate", "ffn_gate_inp"),
            ("block_sparse_moe.experts.#.w1", "ffn_gate.#"),
            ("block_sparse_moe.experts.#.w2", "ffn_down.#"),
            ("block_sparse_moe.experts.#.w3", "ffn_up.#"),
        ],
        settings: |config, _| config.only("use_sliding_window", false),
        weights: layout::interleave_halves,
        ..Family::of(model_types)
    }
}
