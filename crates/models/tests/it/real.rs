//! Real weights against transformers in float32, as `scripts/make_real_expected.py` records it.

use std::path::Path;

use crate::oracle::{Expected, cpu};

/// The CPU back end rounds keys and values to f16, which moves a log-probability by up to 0.004 in
/// these models. The mildest wrong setting moves a twin's by 0.1.
const TOLERANCE: f32 = 0.01;

fn assert_matches(hub_name: &str) {
    let (_, name) = hub_name.split_once('/').unwrap();
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/real/{name}.json"));
    let model = chaski_formats::locate(hub_name, &mut ()).unwrap();
    let distance = Expected::read(&recorded).distance(model, &cpu);
    println!("{distance:.6} {name}");
    assert!(distance <= TOLERANCE, "{name} is off by {distance}");
}

#[test]
fn smollm2_matches_transformers() {
    assert_matches("HuggingFaceTB/SmolLM2-135M-Instruct");
}

#[test]
fn gpt2_matches_transformers() {
    assert_matches("openai-community/gpt2");
}

#[test]
fn flan_t5_matches_transformers() {
    assert_matches("google/flan-t5-small");
}
