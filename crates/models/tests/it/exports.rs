//! Models as GGUF files, against llama.cpp's converter and llama-quantize.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use chaski_formats::{Metadata, Mix, ModelFiles, Tensor, Value, WeightType};
use chaski_models::{BuildOptions, Export, Result};
use serde::Deserialize;

use crate::oracle::{Expected, TOLERANCE, reference};
use crate::support::{Parts, folder, forms, gguf, twin_names};

fn export(path: impl AsRef<Path>, mix: Mix) -> Result<Parts> {
    let mut export = Export::new(&ModelFiles::open(path)?)?;
    export.convert(mix)?;
    Ok(Parts { metadata: export.metadata, tensors: export.tensors })
}

fn written_folders() -> impl Iterator<Item = String> {
    twin_names().into_iter().filter(|name| folder(name).exists())
}

#[test]
fn a_folder_written_as_gguf_matches_the_oracle() {
    for name in written_folders() {
        let (expected, file) = (Expected::of_twin(&name), export(folder(&name), Mix::F32).unwrap().write());
        let distance = expected.distance(file, &reference);
        assert!(distance <= TOLERANCE + expected.oracle_error, "{name} is off by {distance}");
    }
}

#[test]
fn its_keys_have_the_converters_types_and_values() {
    // llama.cpp does not read these, or they say again what another key does.
    let unread = [
        "tensor_data_layout",
        "t5.attention.layer_norm_epsilon",
        "full_attention_interval",
        "yarn_log_multiplier",
    ];
    // The converter takes one from a constant, and the other from a network that the model lacks.
    let untrue = ["phi2.feed_forward_length", "qwen3vlmoe.feed_forward_length"];
    let mut faults = Vec::new();
    for name in written_folders().filter(|name| gguf(name).exists()) {
        let (ours, theirs) = (export(folder(&name), Mix::F32).unwrap(), Parts::of(&name));
        let wanted = theirs.metadata.iter().filter(|(key, _)| key.starts_with(&theirs.key("")));
        for (key, value) in
            wanted.filter(|(key, _)| !unread.iter().chain(&untrue).any(|end| key.ends_with(end)))
        {
            let agrees = match (ours.metadata.value(key), value) {
                (Some(Value::F32(a)), Value::F32(b)) => (a - b).abs() <= 1e-6 * b.abs(),
                (found, _) => found == Some(value),
            };
            if !agrees {
                faults.push(format!("{name} {key}: {:?}, not {value:?}", ours.metadata.value(key)));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn its_tensors_have_the_converters_names_shapes_and_weights() {
    for name in ["deepseek2", "deepseek3", "gpt-oss", "qwen3-reranker", "stablelm-12b", "mixtral"] {
        let contents = |parts: Parts| {
            let entry =
                |tensor: &Tensor| (tensor.name().to_owned(), (tensor.shape().to_vec(), tensor.to_f32()));
            parts.tensors.iter().map(entry).collect::<BTreeMap<_, _>>()
        };
        assert!(contents(export(folder(name), Mix::F32).unwrap()) == contents(Parts::of(name)), "{name}");
    }
}

#[test]
fn a_mixture_with_only_some_experts_changed_is_written() {
    let (files, name) = (ModelFiles::open(folder("mixtral")).unwrap(), "blk.0.ffn_up.1.weight");
    let export = Export::replacing(&files, &mut |own, tensor| {
        (own == name).then(|| tensor.edited(|_, row| row.fill(2.0)))
    });
    let stack = export
        .unwrap()
        .tensors
        .into_iter()
        .find(|tensor| tensor.name() == "blk.0.ffn_up_exps.weight")
        .unwrap();
    let mut expected = Parts::of("mixtral").take(stack.name()).to_f32();
    let expert = expected.len() / stack.shape()[0];
    expected[expert..2 * expert].fill(2.0);
    assert_eq!(stack.to_f32(), expected);
}

#[test]
fn quantised_folders_run_and_convert_as_transformers_reads_them() {
    for name in ["gpt-oss", "deepseek3"] {
        let case = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/quantised").join(name);
        let (expected, file) =
            (Expected::read(&case.join("expected.json")), export(&case, Mix::F32).unwrap().write());
        for distance in [expected.distance(&case, &reference), expected.distance(file, &reference)] {
            assert!(distance <= TOLERANCE, "{name} is off by {distance}");
        }
        let types =
            export(&case, Mix::Q4_K_M).unwrap().tensors.into_iter().map(|tensor| tensor.weight_type());
        let kept = types.filter(|&kind| kind == WeightType::MXFP4).count();
        assert_eq!(kept, if name == "gpt-oss" { 6 } else { 0 });
    }
}

#[test]
fn quantising_while_loading_gives_the_matrices_of_a_quantised_file() {
    let matrices = |path: &Path, quant| {
        let program =
            chaski_models::build(&ModelFiles::open(path).unwrap(), &BuildOptions { context: None, quant });
        let matrices =
            program.unwrap().matrices.into_iter().filter(|matrix| matrix.weight_type().coding().is_some());
        matrices.map(|matrix| (matrix.weight_type(), matrix.to_f32())).collect::<Vec<_>>()
    };
    for form in ["llama", "mixtral", "gemma4", "gpt2", "lfm2", "t5"].into_iter().flat_map(forms) {
        for mix in [Mix::Q4_K_M, Mix::IQ4_XS] {
            let (loaded, file) = (matrices(&form, Some(mix)), export(&form, mix).unwrap().write());
            assert!(loaded.len() > 4 && loaded == matrices(file.as_ref(), None), "{} {mix}", form.display());
        }
    }
}

/// What `scripts/make_mix_cases.py` records.
#[derive(Deserialize)]
struct Case {
    settings: BTreeMap<String, u32>,
    shapes: BTreeMap<String, Vec<usize>>,
    mixes: BTreeMap<String, Types>,
}

#[derive(Deserialize)]
struct Types {
    commonest: String,
    others: HashMap<String, HashMap<String, Vec<u32>>>,
}

impl Case {
    /// Each tensor's pattern, layer and name.
    fn tensors(&self) -> impl Iterator<Item = (&String, u32, String)> {
        self.shapes.keys().flat_map(|pattern| {
            let layers = if pattern.contains('#') { self.settings["block_count"] } else { 1 };
            (0..layers)
                .map(move |layer| (pattern, layer, pattern.replace('#', &layer.to_string()) + ".weight"))
        })
    }

    fn model(&self) -> Parts {
        let zeros = |(pattern, _, name): (&String, u32, String)| {
            let (shape, kind) = (&self.shapes[pattern], WeightType::F8_E4M3);
            Tensor::from_bytes(name, shape, kind, vec![0; shape.iter().product()]).unwrap()
        };
        let metadata = Metadata::new().with("general.architecture", "llama");
        let parts = Parts { metadata, tensors: self.tensors().map(zeros).collect() };
        let parts = parts.with("attention.layer_norm_rms_epsilon", 1e-5f32);
        self.settings.iter().fold(parts, |parts, (key, &number)| parts.with(key, number))
    }
}

#[test]
fn each_mix_gives_each_tensor_llama_quantizes_type() {
    let cases: Vec<Case> = serde_json::from_str(include_str!("../data/mixes.json")).unwrap();
    for (index, case) in cases.iter().enumerate() {
        let file = case.model().write();
        assert_eq!(case.mixes.len(), Mix::ALL.len() - 1);
        for (mix, types) in &case.mixes {
            let tensors = export(&file, mix.parse().unwrap()).unwrap().tensors;
            let ours: HashMap<_, _> =
                tensors.iter().map(|tensor| (tensor.name(), tensor.weight_type())).collect();
            for (pattern, layer, name) in case.tensors().filter(|(pattern, ..)| !pattern.ends_with("norm")) {
                let has = |layers: Option<&Vec<u32>>| layers.is_some_and(|layers| layers.contains(&layer));
                let other = types.others.iter().find(|(_, tensors)| has(tensors.get(pattern)));
                let expected = match other.map_or(&*types.commonest, |(kind, _)| kind) {
                    // Left as it was stored.
                    "F32" => "F8_E4M3",
                    kind => kind,
                };
                assert_eq!(ours[&*name].name(), expected, "{name} of model {index} in {mix}");
            }
        }
    }
}
