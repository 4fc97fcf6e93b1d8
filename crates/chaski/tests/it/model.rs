//! Loading, and what is known before it.

use chaski::formats::Mix;
use chaski::{Context, ContextOptions, Engine, Error, KvType, Model, ModelInfo, ModelOptions, Workload};

use crate::support::{bits, cold, distance, feed, on_cpu, tokens, twin, twin_folder, twin_path};

fn load_with(change: impl FnOnce(&mut ModelOptions)) -> Result<Model, Error> {
    let mut options = on_cpu();
    change(&mut options);
    Model::load_with(twin_path("llama"), &options)
}

#[test]
fn mapped_read_and_locked_weights_give_the_same_bits() {
    let expected = bits(&cold(&twin("llama"), &tokens(0, 9)));
    for (mmap, mlock) in [(false, false), (true, true)] {
        let model = load_with(|options| (options.mmap, options.mlock) = (mmap, mlock)).unwrap();
        assert_eq!(bits(&cold(&model, &tokens(0, 9))), expected);
    }
}

#[test]
fn a_folder_can_be_quantised_as_it_loads() {
    let [plain, small] = [None, Some(Mix::Q8_0)].map(|quantize| {
        Model::load_with(twin_folder("llama").join("hf"), &ModelOptions { quantize, ..on_cpu() }).unwrap()
    });
    let weights = |model: &Model| model.info().estimate(&Workload::new(1)).model;
    assert!(weights(&small) < weights(&plain));
    assert!((1e-4..0.5).contains(&distance(&cold(&plain, &[9, 10]), &cold(&small, &[9, 10]))));
}

#[test]
fn a_missing_file_and_a_load_that_cannot_fit_are_typed_errors() {
    assert!(matches!(Model::load(twin_path("absent")), Err(Error::MissingModel(_))));
    let weights = ModelInfo::open(twin_path("llama")).unwrap().estimate(&Workload::new(1)).model;
    assert!(matches!(load_with(|options| options.memory = Some(weights / 2)), Err(Error::DoesNotFit { .. })));
}

#[test]
fn the_context_is_the_trained_length_where_memory_allows() {
    let model = twin("llama");
    let (info, trained) = (model.info(), model.info().description().trained_context);
    assert_eq!(Engine::new(&model).unwrap().context(), trained);

    let needs = info.estimate(&Workload::new(trained));
    let tight =
        load_with(|options| options.memory = Some(needs.model + needs.cache + needs.compute - 1)).unwrap();
    assert!(Context::new(&tight).unwrap().sizes().context < trained);
    let asked =
        Context::with_options(&tight, ContextOptions { context: Some(trained), ..ContextOptions::default() });
    assert!(matches!(asked, Err(Error::DoesNotFit { .. })));
}

#[test]
fn the_estimate_is_what_a_full_context_holds() {
    for (name, kv) in
        [("llama", KvType::F16), ("llama", KvType::Q8_0), ("qwen35", KvType::F16), ("gemma3", KvType::F16)]
    {
        let (model, workload) = (twin(name), Workload { kv, batch: 50, ..Workload::new(2048) });
        let options =
            ContextOptions { context: Some(2048), sequences: 1, batch: 50, kv, ..ContextOptions::default() };
        let mut context = Context::with_options(&model, options).unwrap();
        feed(&mut context, 0, &tokens(0, 2048));
        let (held, estimate) = (context.memory()[0].bytes, model.info().estimate(&workload));
        for (held, estimate) in
            [(held.model, estimate.model), (held.cache, estimate.cache), (held.compute, estimate.compute)]
        {
            assert!(held.abs_diff(estimate) <= estimate / 10, "{name}: {held} against {estimate}");
        }
    }
}
