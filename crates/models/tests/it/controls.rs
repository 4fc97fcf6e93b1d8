//! The twins are sharp enough: one wrong setting takes each far past the tolerance.

use chaski_formats::{ModelFiles, Value};
use chaski_models::BuildOptions;

use crate::oracle::{Expected, cpu};
use crate::support::{Parts, gguf};

/// Past the tolerance of every back end.
const CLEARLY_WRONG: f32 = 0.1;

fn assert_shows(name: &str, key: &str, value: impl Into<Value>) {
    let distance = Expected::of_twin(name).distance(Parts::of(name).with(key, value).write(), &cpu);
    println!("{distance:.3} {name} {key}");
    assert!(distance > CLEARLY_WRONG, "{name} with a wrong {key} is off by only {distance}");
}

#[test]
fn a_wrong_rope_shows() {
    let turned = "llama mixtral mistral3 smollm3 granite qwen qwen2 qwen3 qwen3moe qwen3vl qwen3vlmoe qwen35 \
        qwen35moe gemma3 gemma4 gpt-oss phi3 lfm2 deepseek2 falcon phi2 stablelm persimmon nomic-bert baichuan \
        codeshell orion plamo";
    turned.split(' ').for_each(|name| assert_shows(name, "rope.freq_base", 40.0f32));
    assert_shows("gemma3", "rope.freq_base_swa", 5000.0f32);
    assert_shows("gemma4", "rope.freq_base_swa", 5000.0f32);
    assert_shows("qwen35", "rope.dimension_count", 32u32);
    assert_shows("smollm3", "attention.rope_pattern", vec![true; 4]);
}

#[test]
fn a_wrong_scaling_shows() {
    assert_shows("llama-linear", "rope.scaling.factor", 2.0f32);
    assert_shows("gemma3", "rope.scaling.factor", 1.0f32);
    assert_shows("qwen2-yarn", "rope.scaling.type", "linear");
    assert_shows("qwen2-yarn", "rope.scaling.yarn_beta_slow", 0.1f32);
    assert_shows("gpt-oss", "rope.scaling.yarn_truncate", true);
    assert_shows("mistral3", "attention.temperature_scale", 0.0f32);
    assert_shows("deepseek2", "rope.scaling.yarn_log_multiplier", 0.1f32);
    assert_shows("phi3", "rope.scaling.original_context_length", 128u32);
    assert_shows("phi3-short", "rope.scaling.original_context_length", 32u32);
    assert_shows("mpt", "attention.max_alibi_bias", 4.0f32);
    assert_shows("mpt", "attention.clamp_kqv", 0.0f32);
}

#[test]
fn a_wrong_window_shows() {
    for name in ["gemma3", "gemma4", "gemma4-moe", "gemma-embedding", "gpt-oss"] {
        assert_shows(name, "attention.sliding_window", 7u32);
    }
    assert_shows("phi3", "attention.sliding_window", 39u32);
    assert_shows("gemma3", "attention.sliding_window_pattern", 3u32);
}

#[test]
fn a_wrong_router_shows() {
    for name in ["mixtral", "qwen3moe", "qwen35moe", "gemma4-moe", "gpt-oss", "deepseek2", "deepseek3"] {
        assert_shows(name, "expert_used_count", 3u32);
    }
    assert_shows("qwen3moe", "expert_weights_norm", false);
    assert_shows("deepseek3", "expert_gating_func", 1u32);
    assert_shows("deepseek3", "expert_group_used_count", 3u32);
}

#[test]
fn longrope_follows_the_configured_context() {
    let files = ModelFiles::open(gguf("phi3")).unwrap();
    let ropes = |context| chaski_models::build(&files, &BuildOptions { context, quant: None }).unwrap().ropes;
    assert_ne!(ropes(Some(32)), ropes(Some(33)));
    assert_eq!(ropes(Some(33)), ropes(None));
}
