//! Twins, seeded choices, and ways to watch and steer an engine from its sampler.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use chaski::formats::{GgufWriter, Metadata, ModelFiles, Tensor};
use chaski::sampling::{Draw, LogitProcessor};
use chaski::{
    Batch, Completion, Context, Devices, Engine, EngineOptions, Model, ModelOptions, Offload, Output,
    Request, Sampling, Speculation, Stream,
};
use tempfile::TempDir;

/// A dense twin, a windowed one, a recurrent one and a mixture of experts.
pub const KINDS: [&str; 4] = ["llama", "gemma4", "qwen35", "qwen3moe"];

pub fn twin_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/twins").join(name)
}

pub fn twin_path(name: &str) -> PathBuf {
    twin_folder(name).join("model.gguf")
}

/// The default options, but for a machine's GPU, which only the tests of GPUs use.
pub fn on_cpu() -> ModelOptions {
    ModelOptions {
        offload: Offload { devices: Devices::Cpu, ..Offload::default() },
        ..ModelOptions::default()
    }
}

pub fn load(path: impl AsRef<Path>) -> Model {
    Model::load_with(path, &ModelOptions { threads: Some(1), ..on_cpu() }).unwrap()
}

pub fn twin(name: &str) -> Model {
    load(twin_path(name))
}

/// What transformers made of a twin.
pub fn expected(name: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(twin_folder(name).join("expected.json")).unwrap()).unwrap()
}

pub fn parse<T: serde::de::DeserializeOwned>(value: &serde_json::Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// A twin with changes. Its weights are packed at load, so its file may go.
pub fn altered(name: &str, change: impl FnOnce(&mut Metadata, &mut Vec<Tensor>)) -> Model {
    load(altered_file(name, change).path().join("model.gguf"))
}

/// A folder that holds a twin with changes, as `model.gguf`.
pub fn altered_file(name: &str, change: impl FnOnce(&mut Metadata, &mut Vec<Tensor>)) -> TempDir {
    let files = ModelFiles::open(twin_path(name)).unwrap();
    let mut tensors = files.tensors().iter().map(|info| files.tensor(&info.name).unwrap().unwrap()).collect();
    let mut metadata = files.metadata().clone();
    change(&mut metadata, &mut tensors);
    let scratch = TempDir::new().unwrap();
    let path = scratch.path().join("model.gguf");
    GgufWriter::new(metadata).with_tensors(tensors).write(&path).unwrap();
    scratch
}

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Tokens that every twin has, none of them a control token.
    pub fn tokens(&mut self, count: usize) -> Vec<u32> {
        (0..count).map(|_| 8 + self.below(92) as u32).collect()
    }
}

pub fn tokens(seed: u64, count: usize) -> Vec<u32> {
    Dice(seed).tokens(count)
}

pub fn bits(numbers: &[f32]) -> Vec<u32> {
    numbers.iter().map(|number| number.to_bits()).collect()
}

pub fn distance(left: &[f32], right: &[f32]) -> f32 {
    assert_eq!(left.len(), right.len());
    left.iter().zip(right).map(|(left, right)| (left - right).abs()).max_by(f32::total_cmp).unwrap()
}

/// Continues a sequence, and gives the last logits.
pub fn feed(context: &mut Context, sequence: u32, tokens: &[u32]) -> Vec<f32> {
    let mut batch = Batch::new();
    batch.extend(sequence, tokens, Output::Last);
    context.decode(&batch).unwrap();
    context.logits(tokens.len() - 1).unwrap().to_vec()
}

/// Each token's logits, from one batch in a new context.
pub fn cold_rows(model: &Model, tokens: &[u32]) -> Vec<Vec<f32>> {
    let (mut context, mut batch) = (Context::new(model).unwrap(), Batch::new());
    let rows = batch.extend(0, tokens, Output::All);
    context.decode(&batch).unwrap();
    rows.map(|row| context.logits(row).unwrap().to_vec()).collect()
}

pub fn cold(model: &Model, tokens: &[u32]) -> Vec<f32> {
    feed(&mut Context::new(model).unwrap(), 0, tokens)
}

/// An engine that makes no guesses unless told to, as those follow the clock and would blur counts.
pub fn engine(model: &Model, change: impl FnOnce(&mut EngineOptions)) -> Engine {
    let mut options = EngineOptions { speculation: Speculation::off(), ..EngineOptions::default() };
    change(&mut options);
    Engine::with_options(model, options).unwrap()
}

/// A seeded request for exactly `count` tokens, with their log-probabilities.
pub fn request(prompt: &[u32], count: usize) -> Request {
    let sampling = Some(Sampling { seed: Some(7), ..Sampling::neutral() });
    Request {
        max_tokens: Some(count),
        ignore_eos: true,
        logprobs: Some(3),
        sampling,
        ..Request::new(prompt.to_vec())
    }
}

/// A request's result on an engine of its own.
pub fn alone(model: &Model, request: Request) -> Completion {
    engine(model, |_| {}).generate(request).unwrap()
}

pub fn only(stream: Stream) -> Completion {
    stream.completions().unwrap().remove(0)
}

pub fn ids(completion: &Completion) -> Vec<u32> {
    completion.tokens.iter().map(|token| token.id).collect()
}

struct Stage<F>(F);

impl<F> std::fmt::Debug for Stage<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stage")
    }
}

impl<F: Fn(&mut [f32], &Draw<'_>) + Send + Sync> LogitProcessor for Stage<F> {
    fn process(&self, logits: &mut [f32], draw: &Draw<'_>) {
        self.0(logits, draw);
    }
}

/// Adds a sampling stage, which runs on the engine's thread.
pub fn with_stage(
    mut request: Request,
    stage: impl Fn(&mut [f32], &Draw<'_>) + Send + Sync + 'static,
) -> Request {
    request.sampling.get_or_insert_with(Sampling::neutral).processors.push(Arc::new(Stage(stage)));
    request
}

/// Makes the model write these tokens, and then its end token.
pub fn scripted(model: &Model, request: Request, script: &[u32]) -> Request {
    let (script, end) = (script.to_vec(), model.tokenizer().eos().unwrap());
    with_stage(request, move |logits, draw| {
        logits.fill(f32::NEG_INFINITY);
        logits[script.get(draw.history.len() - draw.prompt_len).copied().unwrap_or(end) as usize] = 0.0;
    })
}

/// A request that holds the engine still in each of its steps, until it is dropped.
pub struct Brake {
    /// Dropped first, so that the request takes no further step.
    _stream: Stream,
    go: Sender<()>,
    arrived: Receiver<()>,
    /// Dropped last, as it may wait for the engine's thread.
    _engine: Engine,
}

impl Brake {
    pub fn on(engine: &Engine) -> Self {
        let ((go, waiting), (arriving, arrived)) = (channel(), channel());
        let waiting = Mutex::new(waiting);
        let request = Request { scope: "brake".into(), max_tokens: None, ..request(&[9], 0) };
        let request = with_stage(request, move |_, _| {
            let _ = arriving.send(());
            let _ = waiting.lock().unwrap().recv();
        });
        let brake = Self { go, arrived, _stream: engine.submit(request).unwrap(), _engine: engine.clone() };
        brake.arrived.recv().unwrap();
        brake
    }

    /// Lets the engine run into its next step.
    pub fn step(&self) {
        self.go.send(()).unwrap();
        self.arrived.recv().unwrap();
    }
}
