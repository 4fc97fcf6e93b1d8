//! The flags for LoRAs and control vectors.

use tempfile::tempdir;

use crate::support::{Run, chaski, text, twin, twin_file};

fn case(name: &str) -> String {
    twin_file("../adapters", name)
}

fn vector(model: &str, flags: &[&str]) -> String {
    chaski(&[&["embed", model], flags].concat()).prints("a text")
}

#[test]
fn each_spelling_of_a_set_gives_the_same_bits_and_other_sets_do_not() {
    let (model, first, second) = (twin("llama"), case("llama/peft"), case("llama-second/adapter.gguf"));
    let (control, half) = (case("control.gguf"), format!("{second}:0.5"));
    let both = vector(&model, &["--lora", &first, "--lora-scaled", &half]);
    assert_eq!(both, vector(&model, &["--lora-scaled", &format!("{half},{}:1", case("llama/adapter.gguf"))]));
    let steered = vector(&model, &["--control-vector", &control]);
    let ranged =
        ["--control-vector-scaled", &format!("{control}:1"), "--control-vector-layer-range", "1", "-1"];
    assert_eq!(steered, vector(&model, &ranged));
    let all = [vector(&model, &[]), vector(&model, &["--lora", &first]), both, steered];
    assert!((1..4).all(|later| !all[..later].contains(&all[later])));

    let long_text = "The runner left Cusco at dawn. ".repeat(4);
    let perplexity =
        |flags: &[&str]| chaski(&[&["perplexity", &model, "-c", "16"], flags].concat()).prints(&long_text);
    assert_ne!(perplexity(&["--lora", &first]), perplexity(&[]));
}

#[test]
fn an_adapter_that_does_not_fit_is_named() {
    let (model, control) = (twin("llama"), case("control.gguf"));
    let run = |flags: &[&str]| chaski(&[&["run", &model, "-p", "hi"], flags].concat());
    run(&["--lora", &case("gemma4/peft")])
        .refuses("", &["gemma4/peft", "in the model, but the adapter is for"]);
    run(&["--lora", "absent.gguf"]).refuses("", &["absent.gguf does not exist"]);
    run(&["--lora", &control]).refuses("", &["control.gguf is not a LoRA adapter"]);
    run(&["--control-vector", &control, "--control-vector-layer-range", "5", "9"])
        .refuses("", &["no direction"]);
    let unscaled = run(&["--lora-scaled", "a.gguf"]).given("");
    assert!(!unscaled.status.success() && String::from_utf8_lossy(&unscaled.stderr).contains("PATH:SCALE"));
}

#[test]
fn a_merged_file_chats_as_the_adapter_does_and_is_not_rounded_twice_unasked() {
    let (scratch, model, lora) = (tempdir().unwrap(), twin("llama"), format!("{}:0.5", case("llama/peft")));
    let [merged, rounded] = ["merged.gguf", "rounded.gguf"].map(|name| scratch.path().join(name));
    chaski(&["quantize", &model, "-o", text(&merged), "--type", "F32", "--lora-scaled", &lora]).prints("");
    let reply = |model: &[&str]| {
        chaski(&[&["run", "-n", "12", "--temp", "0", "--ignore-eos"], model].concat()).prints("Hello")
    };
    assert_eq!(reply(&[text(&merged)]), reply(&[&model, "--lora-scaled", &lora]));
    assert_ne!(reply(&[text(&merged)]), reply(&[&model]));

    chaski(&["quantize", &model, "-o", text(&rounded), "--type", "Q8_0"]).prints("");
    chaski(&[
        "quantize",
        text(&rounded),
        "-o",
        text(&merged),
        "--force",
        "--type",
        "Q8_0",
        "--lora-scaled",
        &lora,
    ])
    .refuses("", &["is Q8_0 already", "--allow-requantize"]);
}
