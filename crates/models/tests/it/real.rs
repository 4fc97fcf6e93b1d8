//! Real weights against transformers in float32, as `scripts/make_real_expected.py` records it.

use std::path::Path;

use chaski_cpu::Isa;

use crate::gpu::whole_and_half;
use crate::oracle::{Expected, Start, cpu, cpu_on};

/// The CPU back end rounds keys and values to f16, which moves a log-probability by up to 0.004 in
/// these models. The mildest wrong setting moves a twin's by 0.1.
const TOLERANCE: f32 = 0.01;

/// How far transformers itself, in bfloat16, is from its float32 results for SmolLM2.
const BFLOAT16_ERROR: f32 = 0.407;

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn distance(hub_name: &str, start: &Start) -> f32 {
    let (_, name) = hub_name.split_once('/').unwrap();
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/real/{name}.json"));
    let distance =
        Expected::read(&recorded).distance(chaski_formats::locate(hub_name, &mut ()).unwrap(), start);
    println!("{distance:.6} {name}");
    distance
}

fn assert_matches(hub_name: &str) {
    assert!(distance(hub_name, &cpu) <= TOLERANCE);
}

#[test]
fn bf16_products_stay_nearer_than_transformers_in_bfloat16() {
    for isa in Isa::available().into_iter().filter(|isa| isa.rounds_to_bf16()) {
        assert!(distance(SMOLLM2, &move |program| cpu_on(isa, program)) <= BFLOAT16_ERROR / 2.0);
    }
}

#[test]
fn smollm2_matches_transformers() {
    assert_matches(SMOLLM2);
}

#[test]
fn smollm2_matches_transformers_on_a_gpu() {
    assert!(whole_and_half().iter().all(|start| distance(SMOLLM2, start) <= TOLERANCE));
}

#[test]
fn gpt2_matches_transformers() {
    assert_matches("openai-community/gpt2");
}

#[test]
fn flan_t5_matches_transformers() {
    assert_matches("google/flan-t5-small");
}
