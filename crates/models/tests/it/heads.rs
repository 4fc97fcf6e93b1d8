//! Prediction heads against llama.cpp's.

use std::path::{Path, PathBuf};

use chaski_formats::ModelFiles;
use chaski_models::{BuildOptions, Result, has_head};
use chaski_program::{Op, Program, Role};

use crate::oracle::{CPU_TOLERANCE, Expected, Start, TOLERANCE, cpu, reference};
use crate::sequence::{Piece, Rows, Sequence};
use crate::support::{Parts, build, folder, gguf, refusal, twin};

/// Each twin, with the files of its model and of its head in both forms.
pub fn headed() -> Vec<(&'static str, PathBuf, PathBuf)> {
    let own = |name| [gguf(name), folder(name)].map(|path| (name, path.clone(), path));
    let companions = [(gguf("gemma4"), "mtp-model.gguf"), (folder("gemma4"), "mtp-hf")]
        .map(|(model, head)| ("gemma4", model, twin("gemma4").join(head)));
    [own("qwen35-mtp"), own("qwen35moe-mtp"), companions].concat()
}

fn open(path: impl AsRef<Path>) -> ModelFiles {
    ModelFiles::open(path).unwrap()
}

pub fn with_head(model: impl AsRef<Path>, head: impl AsRef<Path>) -> Result<Program> {
    chaski_models::build_with_head(&open(&model), &open(&head), &BuildOptions::default())
}

/// Guesses twice in a row before each token, as `scripts/twins/guesses.c` does.
pub fn guesses(program: Program, tokens: &[u32], start: &Start) -> Rows {
    let stores =
        program.pass(Role::Head).unwrap().nodes.iter().any(|node| matches!(node.op, Op::StoreKv { .. }));
    let (mut sequence, mut model, mut head) =
        (Sequence::new(program, start), Rows::default(), Rows::default());
    for cell in 1..tokens.len() - 1 {
        sequence.run(Piece::at(cell - 1, &tokens[cell - 1..cell], &[0]), &mut model);
        let mut before = model.hidden[cell - 1].clone();
        for ahead in cell..cell + 2 {
            let (first_cell, first_position) = if stores { (ahead, ahead) } else { (cell - 1, cell) };
            let piece = Piece::at(first_cell, &tokens[ahead..=ahead], &[0]);
            sequence.run(Piece { role: Role::Head, before: &before, first_position, ..piece }, &mut head);
            before = head.hidden.last().unwrap().clone();
        }
    }
    head
}

fn distance(name: &str, program: Program, start: &Start) -> f32 {
    let expected = Expected::read(&twin(name).join("expected-head.json"));
    let description = chaski_models::describe(&open(gguf(name))).unwrap();
    expected.distance_of(&guesses(program, &expected.tokens, start), &description) - expected.oracle_error
}

#[test]
fn heads_match_llama_cpp() {
    for (name, model, head) in headed() {
        let program = with_head(&model, &head).unwrap();
        let distances = [&reference as &Start, &cpu].map(|start| distance(name, program.clone(), start));
        println!("{distances:?} {}", head.display());
        assert!(distances[0] <= TOLERANCE && distances[1] <= CPU_TOLERANCE, "{name}: {distances:?}");
    }
}

#[test]
fn a_wrong_window_in_the_assistant_shows() {
    let head = Parts::of_file(twin("gemma4").join("mtp-model.gguf")).with("attention.sliding_window", 7u32);
    assert!(distance("gemma4", with_head(gguf("gemma4"), head.write()).unwrap(), &cpu) > 0.1);
}

#[test]
fn a_head_changes_no_bit_of_the_model_and_copies_no_matrix() {
    for (name, model, head) in headed() {
        let (expected, program) = (Expected::of_twin(name), with_head(&model, &head).unwrap());
        if model == head {
            let weights: usize = program.matrices.iter().map(|matrix| matrix.rows() * matrix.columns()).sum();
            let files = open(gguf(name));
            let matrices =
                files.tensors().iter().filter(|info| info.shape.len() > 1 && !info.name.contains("conv"));
            assert_eq!(weights, matrices.map(|info| info.shape.iter().product::<usize>()).sum::<usize>());
        }
        let rows = |program| expected.run(program, &cpu, 7, &|row| row % 3 == 0);
        assert_eq!(rows(program), rows(build(&model).unwrap()), "{name}");
    }
}

#[test]
fn a_qwen_head_may_be_a_file_of_its_own() {
    let whole = Parts::of("qwen35-mtp");
    let (mut model, mut head) =
        (whole.clone().with("block_count", 2u32).without("nextn_predict_layers"), whole);
    model.tensors.retain(|tensor| !tensor.name().starts_with("blk.2."));
    head.tensors.retain(|tensor| !["blk.0.", "blk.1."].iter().any(|layer| tensor.name().starts_with(layer)));
    let (model, head) = (model.write(), head.write());
    assert!(!has_head(&open(&model)) && has_head(&open(&head)));
    assert!(distance("qwen35-mtp", with_head(&model, &head).unwrap(), &reference) <= TOLERANCE);
    assert!(refusal(&head).ends_with("is a prediction head that drafts for a qwen35 model, not a model"));
}

#[test]
fn heads_are_told_from_models() {
    assert!(headed().iter().all(|(_, _, head)| has_head(&open(head))));
    assert!(
        ![gguf("qwen35"), folder("qwen35"), gguf("gemma4"), gguf("llama")]
            .iter()
            .any(|path| has_head(&open(path)))
    );
    let assistant = twin("gemma4").join("mtp-model.gguf");
    assert!(
        refusal(&assistant).ends_with("is a prediction head that drafts for a gemma4 model, not a model")
    );

    let refusal = |model, head: &dyn AsRef<Path>| with_head(gguf(model), head).err().unwrap().to_string();
    assert!(refusal("llama", &assistant).ends_with("has no prediction head for a llama model"));
    assert!(refusal("qwen35", &gguf("qwen35")).ends_with("has no prediction head for a qwen35 model"));
    let wider = Parts::of_file(assistant).with("embedding_length_out", 64u32).write();
    assert!(refusal("gemma4", &wider).ends_with("has a head for a model whose width is 64, not 32"));
}
