//! Twins, and small runs on them.

use std::ops::ControlFlow;
use std::path::PathBuf;

use chaski_cpu::Pool;
use chaski_formats::ModelFiles;
use chaski_models::BuildOptions;
use chaski_train::{Dataset, Event, Example, Method, Network, NetworkOptions, Result, Settings, Trainer};
use serde_json::Value;

/// `path` is a twin's name, and then `model.gguf` or `hf`.
pub fn twin_path(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/twins").join(path)
}

pub fn twin(name: &str) -> ModelFiles {
    ModelFiles::open(twin_path(&format!("{name}/model.gguf"))).unwrap()
}

pub fn fixture(name: &str) -> Value {
    let path = format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The context is short enough for LongRoPE's first factors, which transformers picks by length.
pub fn short() -> BuildOptions {
    BuildOptions { context: Some(128), quant: None }
}

pub fn open(files: &ModelFiles, options: &NetworkOptions) -> Result<Network> {
    Network::new(files, &short(), options, Pool::new(1))
}

pub fn lora() -> NetworkOptions {
    NetworkOptions { method: Method::Lora { rank: 4, alpha: 8.0 }, ..NetworkOptions::default() }
}

pub fn full() -> NetworkOptions {
    NetworkOptions { method: Method::Full, ..NetworkOptions::default() }
}

pub fn examples_in(case: &Value) -> Vec<Example> {
    let listed: Vec<(Vec<u32>, Vec<[usize; 2]>)> = serde_json::from_value(case["examples"].clone()).unwrap();
    let example = |(tokens, scored): (_, Vec<[usize; 2]>)| {
        Example::new(tokens, scored.iter().map(|&[start, end]| start..end))
    };
    listed.into_iter().map(example).collect::<Result<_>>().unwrap()
}

/// Examples of several lengths, which count upwards in threes.
pub fn counting(count: usize) -> Dataset {
    let example = |index: usize| {
        let len = 9 + index * 7 % 13;
        Example::new((0..len).map(|at| (10 + index % 5 + 3 * at) as u32).collect(), Some(3..len)).unwrap()
    };
    (0..count).map(example).collect()
}

pub fn refs(examples: &[Example]) -> Vec<&Example> {
    examples.iter().collect()
}

/// Sixteen examples to train on and four to hold out.
pub fn trainer(network: Network, settings: Settings) -> Trainer {
    let (training, held_out) = counting(20).split(0.2, 0).unwrap();
    Trainer::new(network, training, held_out, settings).unwrap()
}

pub fn finish(trainer: &mut Trainer) -> Vec<Event> {
    let mut events = Vec::new();
    let flow = trainer.run(|_, event| {
        events.push(event);
        ControlFlow::<()>::Continue(())
    });
    assert!(flow.unwrap().is_continue() && trainer.is_finished());
    events
}

/// LoRA's second factors start at zero, which would hide the first ones.
pub fn stir(network: &mut Network) {
    network.edit_parameters(|name, values| {
        for (index, value) in values.iter_mut().enumerate().filter(|_| name.ends_with("lora_b")) {
            *value = ((index * 29 + name.len()) % 53) as f32 / 530.0 - 0.05;
        }
    });
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, causes: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
}
