//! What is said of a model without building it.

use std::path::Path;

use chaski_formats::ModelFiles;
use chaski_models::{Description, Kind, Pooling, SamplingDefaults};

use crate::support::{Parts, folder, forms, gguf, twin_names};

fn describe(path: impl AsRef<Path>) -> Description {
    chaski_models::describe(&ModelFiles::open(path).unwrap()).unwrap()
}

#[test]
fn both_forms_are_described_alike() {
    for name in twin_names().iter().filter(|name| forms(name).len() == 2) {
        assert_eq!(describe(gguf(name)), describe(folder(name)), "{name}");
    }
}

#[test]
fn a_decoder_has_its_sizes_and_its_makers_sampling() {
    let qwen = describe(gguf("qwen3"));
    assert_eq!((qwen.architecture, qwen.kind, qwen.pooling), ("qwen3", Kind::Decoder, None));
    assert_eq!((qwen.trained_context, qwen.layers, qwen.width, qwen.vocabulary), (2048, 2, 32, 320));
    let advice =
        SamplingDefaults { temperature: Some(0.6), top_k: Some(20), top_p: Some(0.95), ..Default::default() };
    assert_eq!(qwen.sampling, advice);
    assert_eq!(describe(gguf("llama")).sampling, SamplingDefaults::default());
}

#[test]
fn senseless_sampling_advice_is_dropped() {
    let mut parts = Parts::of("qwen3");
    parts.metadata.insert("general.sampling.temp", f32::NAN);
    parts.metadata.insert("general.sampling.top_k", -1);
    assert_eq!(
        describe(parts.write()).sampling,
        SamplingDefaults { top_p: Some(0.95), ..Default::default() }
    );
}

#[test]
fn other_kinds_say_how_they_are_used() {
    let summary = |name| {
        let model = describe(folder(name));
        (model.kind, model.pooling, model.normalise, model.labels.join(","))
    };
    assert_eq!(summary("bert"), (Kind::Encoder, Some(Pooling::Mean), true, "".into()));
    assert_eq!(summary("qwen3-embedding"), (Kind::Decoder, Some(Pooling::Last), true, "".into()));
    assert_eq!(summary("bert-reranker"), (Kind::Encoder, Some(Pooling::Rank), false, "LABEL_0".into()));
    assert_eq!(summary("qwen3-reranker"), (Kind::Decoder, Some(Pooling::Rank), false, "yes".into()));
    assert_eq!(describe(folder("xlm-roberta")).trained_context, 254);
    let t5 = describe(gguf("t5"));
    assert_eq!((t5.kind, t5.decoder_start), (Kind::EncoderDecoder, Some(0)));
}

#[test]
fn a_file_with_only_a_vocabulary_can_be_described() {
    let parts = Parts { tensors: vec![], ..Parts::of("qwen2") };
    assert_eq!(describe(parts.write()), describe(gguf("qwen2")));
}
