//! `chaski quantize`.

use std::fs;
use std::path::Path;

use chaski::formats::{GgufWriter, ModelFiles, Tensor};
use tempfile::tempdir;

use crate::support::{Run, chaski, expected, text, twin, twin_file};

fn quantize(model: &str, output: &Path, mix: &str, more: &[&str]) -> std::process::Command {
    chaski(&[&["quantize", model, "-o", text(output), "--type", mix], more].concat())
}

#[test]
fn a_folder_becomes_a_file_that_tokenizes_and_chats_as_quant_does() {
    let (scratch, folder) = (tempdir().unwrap(), twin_file("llama", "hf"));
    let (output, again) = (scratch.path().join("one.gguf"), scratch.path().join("many.gguf"));
    let (results, note) = quantize(&folder, &output, "q4_k_m", &["-t", "1"]).streams("");
    assert!(results.is_empty() && note.contains("bits a weight") && note.contains(" Q5_0"), "{note}");
    quantize(&folder, &again, "Q4_K_M", &["-t", "3"]).prints("");
    assert!(fs::read(&output).unwrap() == fs::read(again).unwrap());

    let expected = expected("llama");
    let ids = chaski(&["tokenize", text(&output), "--add-special"]).json(expected["text"].as_str().unwrap());
    assert_eq!(ids, expected["tokens"]);
    let reply = |model: &[&str]| {
        chaski(&[&["run", "-n", "12", "--temp", "0", "--ignore-eos"], model].concat()).prints("Hello")
    };
    assert_eq!(reply(&[text(&output)]), reply(&[&folder, "--quant", "Q4_K_M"]));
}

#[test]
fn a_file_is_replaced_only_when_forced_even_by_its_own_conversion() {
    let scratch = tempdir().unwrap();
    let (path, original) = (scratch.path().join("model.gguf"), fs::read(twin("llama")).unwrap());
    fs::write(&path, &original).unwrap();
    quantize(text(&path), &path, "Q8_0", &[]).refuses("", &["model.gguf exists", "--force"]);
    quantize(text(&path), scratch.path(), "Q8_0", &["--force"]).refuses("", &["is a folder"]);
    quantize(text(&path), &path.with_file_name("absent/out.gguf"), "Q8_0", &[])
        .refuses("", &["cannot write"]);
    assert!(fs::read(&path).unwrap() == original);

    let file_type =
        || ModelFiles::open(&path).unwrap().metadata().require::<u32>("general.file_type").unwrap();
    quantize(text(&path), &path, "Q8_0", &["--force"]).prints("");
    assert_eq!(file_type(), 7);
    quantize(text(&path), &path, "Q4_0", &["--force"])
        .refuses("", &["is Q8_0 already", "--allow-requantize"]);
    quantize(text(&path), &path, "Q4_0", &["--force", "--allow-requantize"]).prints("");
    assert_eq!(file_type(), 2);
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_weight_that_the_type_cannot_hold_is_named_and_nothing_is_lost() {
    let (scratch, files) = (tempdir().unwrap(), ModelFiles::open(twin("llama")).unwrap());
    let (source, output) = (scratch.path().join("source.gguf"), scratch.path().join("output.gguf"));
    fs::write(&output, "precious").unwrap();
    for (weight, mix) in [(f32::NAN, "IQ4_XS"), (1e5, "F16")] {
        let tensors = files.tensors().iter().map(|info| files.tensor(&info.name).unwrap().unwrap());
        let spoil = |tensor: Tensor| match tensor.name() {
            "blk.1.ffn_up.weight" => tensor.edited(move |_, row| row[3] = weight),
            _ => tensor,
        };
        GgufWriter::new(files.metadata().clone()).with_tensors(tensors.map(spoil)).write(&source).unwrap();
        quantize(text(&source), &output, mix, &["--force"])
            .refuses("", &["blk.1.ffn_up.weight", "too large"]);
    }
    assert_eq!(fs::read(&output).unwrap(), b"precious");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 2);
}
