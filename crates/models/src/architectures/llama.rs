//! Llama, Mistral and Mixtral.

use chaski_program::{NormKind::Rms, Pairing};

use super::Architecture;
use crate::Result;
use crate::layers::{DenseOrMixture, Net, SelfAttention};
use crate::source::folder::{Family, layout};

pub(super) const LLAMA: Architecture = Architecture::decoder("llama", Rms, llama, &[LLAMA_FOLDER]);

fn llama(net: &mut Net) -> Result<()> {
    let window = net.settings.optional_length("attention.sliding_window")?;
    let attention = SelfAttention::rotary(net, Pairing::Adjacent)?.with_window(window);
    let network = DenseOrMixture::swiglu(net, true)?;
    net.decoder(|net, x| net.sequential(x, &attention, &network))
}

const LLAMA_FOLDER: Family = Family {
    defaults: r#"{"rms_norm_eps": 1e-6, "max_position_embeddings": 2048}"#,
    names: &[
        ("block_sparse_moe.gate", "ffn_gate_inp"),
        ("block_sparse_moe.experts.#.w1", "ffn_gate.#"),
        ("block_sparse_moe.experts.#.w2", "ffn_down.#"),
        ("block_sparse_moe.experts.#.w3", "ffn_up.#"),
    ],
    weights: layout::interleave_halves,
    ..Family::of(&["llama", "mistral", "mixtral"])
};
