//! LoRAs and control vectors against PEFT, in each pairing of their forms and the model's.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chaski_formats::{ModelFiles, Tensor};
use chaski_models::{Export, Kind, Lora, Result, control_vector, read_directions};
use chaski_program::{Adapter, Program, Scaled};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::oracle::{CPU_TOLERANCE, Expected, Start, TOLERANCE, cpu, reference};
use crate::support::{Parts, build, folder, forms, gguf, twin, twin_names};

fn case(name: &str) -> PathBuf {
    twin("../adapters").join(name)
}

/// Each case's folder, with what PEFT gave.
pub fn cases() -> Vec<(PathBuf, Expected)> {
    let folders =
        case("").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    folders.map(|path| (path.clone(), Expected::read(&path.join("expected.json")))).collect()
}

pub fn read(adapter: impl AsRef<Path>, model: impl AsRef<Path>) -> Result<Lora> {
    Lora::read(&ModelFiles::open(adapter)?, &ModelFiles::open(model)?)
}

pub fn scaled(adapter: Adapter, scale: f32) -> Scaled {
    Scaled { adapter: Arc::new(adapter), scale }
}

fn distance(
    expected: &Expected,
    model: &Path,
    start: &Start,
    adapt: impl Fn(&Program) -> Vec<Scaled>,
) -> f32 {
    let files = ModelFiles::open(model).unwrap();
    let program = chaski_models::build(&files, &expected.options()).unwrap();
    let expected = expected.under(adapt(&program));
    let rows = expected.run(program, start, expected.tokens.len(), &|_| true);
    expected.distance_of(&rows, &chaski_models::describe(&files).unwrap())
}

#[test]
fn each_form_of_adapter_on_each_form_of_model_matches_peft() {
    let mut far = Vec::new();
    for (case, expected) in cases() {
        let models = forms(&expected.twin);
        assert!(expected.distance(&models[0], &cpu) > 20.0 * TOLERANCE, "{case:?} changes too little");
        for form in ["peft", "adapter.gguf"].map(|form| case.join(form)).iter().filter(|form| form.exists()) {
            for model in &models {
                let attach = |program: &Program| {
                    let adapter = read(form, model).and_then(|lora| lora.attach(program));
                    vec![scaled(
                        adapter.unwrap_or_else(|error| panic!("{form:?} on {model:?}: {error}")),
                        1.0,
                    )]
                };
                let found =
                    [&reference as &Start, &cpu].map(|start| distance(&expected, model, start, attach));
                if found[0] > TOLERANCE || found[1] > CPU_TOLERANCE {
                    far.push(format!("{form:?} on {model:?}: {found:?}"));
                }
            }
        }
    }
    assert!(far.is_empty(), "{far:#?}");
}

#[test]
fn two_scaled_loras_and_a_control_vector_match_peft() {
    let (expected, model) = (Expected::read(&case("together.json")), gguf("llama"));
    let directions = read_directions(&ModelFiles::open(case("control.gguf")).unwrap()).unwrap();
    let adapt = |program: &Program| {
        let lora = |name: &str| read(case(name), &model).unwrap().attach(program).unwrap();
        let steering = control_vector(program, &directions, ..).unwrap();
        vec![
            scaled(lora("llama/peft"), 0.5),
            scaled(lora("llama-second/adapter.gguf"), -0.75),
            scaled(steering, 2.0),
        ]
    };
    assert!(distance(&expected, &model, &reference, adapt) < TOLERANCE);
    assert!(distance(&expected, &model, &cpu, adapt) < CPU_TOLERANCE);
}

#[test]
fn every_architecture_can_be_steered_on_the_cpu() {
    for name in twin_names() {
        let (plain, model) = (Expected::of_twin(&name), &forms(&name)[0]);
        let (program, description) =
            (build(model).unwrap(), chaski_models::describe(&ModelFiles::open(model).unwrap()).unwrap());
        let direction: Vec<f32> = (0..description.width).map(|column| (column as f32).sin()).collect();
        let hidden = |layer: Option<usize>| {
            let steer = |layer| control_vector(&program, &[(layer, direction.clone())].into(), ..).unwrap();
            let expected = plain.under(layer.map(|layer| scaled(steer(layer), 1.0)).into_iter().collect());
            expected.run(program.clone(), &cpu, plain.tokens.len(), &|row| row == 0).hidden
        };
        // An encoder-decoder's count is its encoder's, and its decoder may be shallower.
        let layers = if description.kind == Kind::EncoderDecoder { 1 } else { description.layers };
        assert!((0..layers).all(|layer| hidden(Some(layer)) != hidden(None)), "{name}");
    }
}

#[test]
fn a_written_file_holds_what_llama_cpps_converter_writes() {
    let (scratch, model) = (TempDir::new().unwrap(), gguf("llama"));
    let rewritten = |name: &str| {
        let path = scratch.path().join(name);
        read(case(name).join("peft"), &model).unwrap().writer().unwrap().write(&path).unwrap();
        path
    };
    let (mut ours, theirs) = (Parts::of_file(rewritten("llama")), Parts::of_file(case("llama/adapter.gguf")));
    assert!(ours.metadata.iter().all(|(key, value)| theirs.metadata.value(key) == Some(value)));
    for tensor in &theirs.tensors {
        let own = ours.take(tensor.name());
        assert_eq!((own.shape(), own.to_f32()), (tensor.shape(), tensor.to_f32()));
    }
    assert!(ours.tensors.is_empty());

    // These scales are not one alpha over each rank, so they go into the numbers, which then round.
    let (path, expected) =
        (rewritten("llama-patterns"), Expected::read(&case("llama-patterns/expected.json")));
    let attach = |program: &Program| vec![scaled(read(&path, &model).unwrap().attach(program).unwrap(), 1.0)];
    assert!(distance(&expected, &model, &cpu, attach) < CPU_TOLERANCE);
}

#[test]
fn experts_that_were_saved_apart_fit_a_stack() {
    let (model, expected) = (gguf("qwen3moe"), Expected::read(&case("qwen3moe/expected.json")));
    let mut lora = read(case("qwen3moe/peft"), &model).unwrap();
    for (name, stack) in lora.pairs.clone().into_iter().filter(|(name, _)| name.contains("down_exps")) {
        lora.pairs.remove(&name);
        for expert in 0..stack.a.shape()[0] {
            let [a, b] = [&stack.a, &stack.b].map(|all| {
                let rows = all.shape()[1];
                all.slice_rows(expert * rows..(expert + 1) * rows).unwrap()
            });
            let pair = chaski_models::LoraPair { a, b, scale: stack.scale };
            lora.pairs.insert(name.replace("_exps", &format!(".{expert}")), pair);
        }
    }
    assert!(lora.pairs.contains_key("blk.0.ffn_down.1.weight"));
    let attach = |program: &Program| vec![scaled(lora.attach(program).unwrap(), 1.0)];
    assert!(distance(&expected, &model, &reference, attach) < TOLERANCE);
}

#[track_caller]
fn assert_refused(adapter: impl AsRef<Path>, model: PathBuf, cause: &str) {
    let attached = read(adapter, &model).and_then(|lora| lora.attach(&build(&model)?));
    let message = attached.expect_err("a refusal").to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_file_that_does_not_fit_is_refused_with_the_cause() {
    let refused = |name: &str, shape: &[usize], number: f32, cause: &str| {
        let mut parts = Parts::of_file(case("llama/adapter.gguf"));
        parts.tensors.retain(|tensor| tensor.name() != name);
        let numbers = vec![number; shape.iter().product()];
        parts.tensors.extend((!shape.is_empty()).then(|| Tensor::from_f32(name, shape, &numbers)));
        assert_refused(parts.write(), gguf("llama"), cause);
    };
    let (a, b) = ("blk.1.attn_output.weight.lora_a", "blk.1.attn_output.weight.lora_b");
    refused(
        b,
        &[40, 3],
        0.1,
        "blk.1.attn_output.weight has the shape [32, 128] in the model, but the adapter is for [40, 128]",
    );
    refused(a, &[3, 16], 0.1, "[32, 128] in the model, but the adapter is for [32, 16]");
    refused(
        "token_embd.weight.lora_a",
        &[321, 3],
        0.1,
        "[320, 32] in the model, but the adapter is for [321, 32]",
    );
    refused(a, &[4, 32], 0.1, "[4, 32] and [32, 3], which do not fit each other");
    refused(a, &[], 0.1, "blk.1.attn_output.weight has only one of its two");
    refused(b, &[32, 3], f32::NAN, "lora_b has a number that is NaN");
    refused("blk.0.attn_norm.weight", &[32], 1.0, "blk.0.attn_norm.weight is no part of a plain LoRA");
    assert_refused(case("llama/adapter.gguf"), gguf("qwen3"), "is for llama models, and this one is qwen3");
    assert_refused(gguf("llama"), gguf("llama"), "is not a LoRA adapter");
    assert_refused(folder("llama"), gguf("llama"), "has no adapter_config.json");
    assert_refused(
        case("gpt2/peft"),
        gguf("llama"),
        "blk.0.attn.c_attn.weight is none of the model's matrices",
    );
}

#[test]
fn peft_variants_that_compute_something_else_are_refused_by_name() {
    let (scratch, saved) = (TempDir::new().unwrap(), case("llama/peft"));
    fs::copy(saved.join("adapter_model.safetensors"), scratch.path().join("adapter_model.safetensors"))
        .unwrap();
    let variants = json!({
        "use_dora": true, "peft_type": "IA3", "alora_invocation_tokens": [5], "init_lora_weights": "pissa_niter_4",
        "layer_replication": [[0, 1]], "alpha_pattern": {"(": 1},
    });
    for (key, value) in variants.as_object().unwrap() {
        let mut config: Value =
            serde_json::from_slice(&fs::read(saved.join("adapter_config.json")).unwrap()).unwrap();
        config[key] = value.clone();
        fs::write(scratch.path().join("adapter_config.json"), format!("\u{feff}{config}\r\n")).unwrap();
        assert_refused(&scratch, gguf("llama"), key);
    }
}

#[test]
fn a_control_vector_that_does_not_fit_is_refused() {
    let program = build(gguf("llama")).unwrap();
    let refusal = |layer: usize, width: usize| {
        control_vector(&program, &[(layer, vec![0.5; width])].into(), 1..).unwrap_err().to_string()
    };
    assert!(refusal(1, 48).contains("direction.1 has the shape [48], but the model's layers give [32]"));
    assert!(refusal(3, 32).contains("direction.3 is past the model's 2 layers"));
    assert!(refusal(0, 32).contains("no direction for any of the chosen layers"));
    let lora = ModelFiles::open(case("llama/adapter.gguf")).unwrap();
    assert!(read_directions(&lora).unwrap_err().to_string().contains("is not a control vector"));
}

#[test]
fn a_merged_model_matches_peft() {
    for (case, expected) in cases() {
        // Some folders cannot be written as GGUF at all.
        let files = forms(&expected.twin).into_iter().map(|model| ModelFiles::open(model).unwrap());
        for files in files.filter(|files| Export::new(files).is_ok()) {
            let adapter =
                read(case.join("peft"), files.path()).unwrap().attach(&build(files.path()).unwrap()).unwrap();
            let export = Export::merging(&files, &[(adapter.clone(), 0.25), (adapter, 0.75)]).unwrap();
            let merged = Parts { metadata: export.metadata, tensors: export.tensors }.write();
            let distance = expected.distance(merged, &reference);
            assert!(distance <= TOLERANCE, "{case:?} on {files:?} is off by {distance}");
        }
    }
}
