//! From a folder's name for a tensor to GGUF's.

use super::{Family, Names};

/// What classes put before the names of the text model that they hold.
const WRAPPERS: [&str; 5] = ["model.", "language_model.", "transformer.", "bert.", "roberta."];

/// Llama's names, which most later families keep. A `#` stands for anything, such as an expert's number.
const COMMON: Names = &[
    ("embed_tokens", "token_embd"),
    ("norm", "output_norm"),
    ("lm_head", "output"),
    ("score", "cls.output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.experts.#.gate_proj", "ffn_gate.#"),
    ("mlp.experts.#.up_proj", "ffn_up.#"),
    ("mlp.experts.#.down_proj", "ffn_down.#"),
    ("mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("mlp.experts.down_proj", "ffn_down_exps.weight"),
];

/// `None` for what is no part of the text model: buffers, other heads, and vision or audio towers.
pub(crate) fn translate(full_name: &str, family: &Family) -> Option<String> {
    let mut name = full_name;
    while let Some(rest) = WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)) {
        name = rest;
    }
    let in_layer = family.stacks.iter().find_map(|(stack, scope)| {
        let (layer, rest) = name.strip_prefix(stack)?.strip_prefix('.')?.split_once('.')?;
        Some((format!("{scope}.{layer}."), rest))
    });
    let Some((scope, name)) = in_layer else { return look_up(name, family) };
    // A layer's unknown weights keep their names, so that the model is refused for not using them.
    let unknown = || name.ends_with(".weight").then(|| name.to_owned());
    look_up(name, family).or_else(unknown).map(|name| scope + &name)
}

fn look_up(name: &str, family: &Family) -> Option<String> {
    let (stem, suffix) = match name.rsplit_once('.') {
        Some((stem, "weight" | "gamma")) => (stem, ".weight"),
        Some((stem, "bias" | "beta")) => (stem, ".bias"),
        _ => (name, ""),
    };
    let found =
        family.names.iter().chain(COMMON).find_map(|(theirs, ours)| match theirs.split_once('#') {
            Some((before, after)) => Some(ours.replace('#', stem.strip_prefix(before)?.strip_suffix(after)?)),
            None => (*theirs == stem).then(|| (*ours).to_owned()),
        })?;
    Some(found + suffix)
}
