//! Runs a model on the text that an oracle ran, and measures how far apart they are.

use std::path::Path;
use std::sync::Arc;

use chaski_cpu::{CpuBackend, CpuModel, Isa, LoadOptions, Packing, Pool};
use chaski_formats::ModelFiles;
use chaski_models::{BuildOptions, Description, Kind, Pooling};
use chaski_program::{Backend, KvType, Program, Reference, Role, Scaled};
use serde::Deserialize;

use crate::sequence::{Piece, Rows, Sequence};
use crate::support::twin;

/// The reference and the oracles all work in f32 on the same weights, and differ only in the order
/// of their sums. The worst twin is within 0.0001, and the mildest wrong setting is off by 0.1.
pub const TOLERANCE: f32 = 0.0005;

/// What `scripts/twins/expected.py` records. Each kind of model has some of the results.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Expected {
    /// For an adapter's case, what it adapts.
    pub twin: String,
    /// What the model runs with.
    #[serde(skip)]
    adapters: Vec<Scaled>,
    pub tokens: Vec<u32>,
    /// How far off the oracle itself may be, where it rounds more than f32 does.
    pub oracle_error: f32,
    segments: Vec<u32>,
    encoder_tokens: Vec<u32>,
    /// For each position, some tokens and their log-probabilities.
    likeliest: Vec<Vec<(usize, f32)>>,
    hidden: Vec<(usize, Vec<f32>)>,
    embedding: Vec<f32>,
    scores: Vec<f32>,
}

pub type Start = dyn Fn(Arc<Program>) -> Box<dyn Backend>;

pub fn reference(program: Arc<Program>) -> Box<dyn Backend> {
    Box::new(Reference::new(program))
}

/// The CPU back end keeps keys and values as f16, with 11 bits. The worst twin is then within 0.02.
pub const CPU_TOLERANCE: f32 = 0.03;

pub fn cpu(program: Arc<Program>) -> Box<dyn Backend> {
    cpu_on(Isa::detect().unwrap().in_f32(), program)
}

pub fn cpu_on(isa: Isa, program: Arc<Program>) -> Box<dyn Backend> {
    let pool = Pool::new(1);
    let options = LoadOptions { isa, lock: false, packing: Packing::AtLoad };
    Box::new(CpuBackend::new(CpuModel::load(program, options, &pool).unwrap(), KvType::F16, pool))
}

impl Expected {
    pub fn read(path: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }

    pub fn of_twin(name: &str) -> Self {
        Self::read(&twin(name).join("expected.json"))
    }

    pub fn under(&self, adapters: Vec<Scaled>) -> Self {
        Self { adapters, ..self.clone() }
    }

    /// transformers chooses LongRoPE's factors by the text's length, so that is the context.
    pub fn options(&self) -> BuildOptions {
        BuildOptions { context: Some(self.tokens.len()), quant: None }
    }

    /// Feeds the tokens `chunk` at a time, asking for the rows that `wanted` picks.
    pub fn run(&self, program: Program, start: &Start, chunk: usize, wanted: &dyn Fn(usize) -> bool) -> Rows {
        let (mut sequence, mut rows) = (Sequence::new(program, start), Rows::default());
        sequence.adapters.clone_from(&self.adapters);
        if !self.encoder_tokens.is_empty() {
            sequence.run(Piece { role: Role::Encoder, ..Piece::at(0, &self.encoder_tokens, &[]) }, &mut rows);
        }
        for (first, tokens) in (0..).step_by(chunk).zip(self.tokens.chunks(chunk)) {
            let outputs: Vec<_> = (0..tokens.len()).filter(|row| wanted(first + row)).collect();
            sequence.run(Piece { segments: &self.segments, ..Piece::at(first, tokens, &outputs) }, &mut rows);
        }
        rows
    }

    /// The largest difference from any recorded number. NaN counts as infinitely far.
    pub fn distance(&self, model: impl AsRef<Path>, start: &Start) -> f32 {
        let files = ModelFiles::open(&model).unwrap();
        let program = chaski_models::build(&files, &self.options());
        let program = program.unwrap_or_else(|error| panic!("{}: {error}", model.as_ref().display()));
        let rows = self.run(program, start, self.tokens.len(), &|_| true);
        self.distance_of(&rows, &chaski_models::describe(&files).unwrap())
    }

    pub fn distance_of(&self, rows: &Rows, description: &Description) -> f32 {
        let mut pairs: Vec<(f32, f32)> = Vec::new();
        let mut compare = |ours: &[f32], theirs: &[f32]| {
            assert_eq!(ours.len(), theirs.len());
            pairs.extend(ours.iter().copied().zip(theirs.iter().copied()));
        };
        for (position, likeliest) in self.likeliest.iter().enumerate() {
            let ours = log_softmax(&rows.logits[position]);
            likeliest.iter().for_each(|&(token, theirs)| compare(&[ours[token]], &[theirs]));
        }
        self.hidden.iter().for_each(|(row, theirs)| compare(&rows.hidden[*row], theirs));
        let last = self.tokens.len() - 1;
        match description.pooling {
            None => assert!(self.embedding.is_empty() && self.scores.is_empty()),
            Some(Pooling::Mean) => compare(&unit_sum(&rows.hidden), &self.embedding),
            Some(Pooling::Cls) => compare(&unit_sum(&rows.hidden[..1]), &self.embedding),
            Some(Pooling::Last) => compare(&unit_sum(&rows.hidden[last..]), &self.embedding),
            Some(Pooling::Rank) if description.kind == Kind::Encoder => {
                compare(&rows.logits[0], &self.scores)
            }
            Some(Pooling::Rank) => compare(&rows.logits[last], &self.scores),
        }
        let gaps = pairs.iter().map(|(ours, theirs)| (ours - theirs).abs());
        gaps.map(|gap| if gap.is_nan() { f32::INFINITY } else { gap }).reduce(f32::max).expect("some results")
    }
}

fn log_softmax(logits: &[f32]) -> Vec<f32> {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from(logit - peak).exp()).sum();
    logits.iter().map(|logit| logit - peak - total.ln() as f32).collect()
}

fn unit_sum(rows: &[Vec<f32>]) -> Vec<f32> {
    let sum: Vec<f32> = (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column]).sum()).collect();
    let length = sum.iter().map(|x| x * x).sum::<f32>().sqrt();
    sum.iter().map(|x| x / length).collect()
}
