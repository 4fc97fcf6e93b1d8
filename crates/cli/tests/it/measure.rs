//! `chaski perplexity` and `bench`.

use chaski::formats::{GgufWriter, ModelFiles};
use tempfile::TempDir;

use crate::support::{Run, as_saved, chaski, expected, twin};

#[test]
fn perplexity_is_llama_perplexitys() {
    let text = format!("{}\n", expected("llama")["text"].as_str().unwrap()).repeat(9);
    let (scratch, files) = (TempDir::new().unwrap(), ModelFiles::open(twin("llama")).unwrap());
    let (with_bos, mut metadata) = (scratch.path().join("model.gguf"), files.metadata().clone());
    metadata.insert("tokenizer.ggml.add_bos_token", true);
    let tensors = files.tensors().iter().map(|info| files.tensor(&info.name).unwrap().unwrap());
    GgufWriter::new(metadata).with_tensors(tensors.collect::<Vec<_>>()).write(&with_bos).unwrap();
    // From `llama-perplexity -m model.gguf -f TEXT -c 64`.
    for (model, theirs) in [(twin("llama").into(), 1652.7572), (with_bos, 1675.3147)] {
        let perplexity = |text: &[u8]| chaski(&["perplexity", "-c", "64"]).arg(&model).prints(text);
        let printed = perplexity(text.as_bytes());
        let ours: f64 = printed.trim_end().parse().unwrap();
        assert!((ours / theirs - 1.0).abs() < 1e-3, "{ours} for {theirs}");
        as_saved(&text).iter().for_each(|saved| assert_eq!(perplexity(saved), printed));
    }
    chaski(&["perplexity", &twin("llama"), "-c", "64"]).refuses("!!!", &["3 tokens", "two chunks of 64"]);
}

#[test]
fn bench_runs_the_cases_asked_for_and_counts_their_work() {
    let flags = "--json -t 1 -p 8,16 -n 2 -d 0,70 -np 3 --step-tokens 1,4 -r 2".split(' ');
    let report = chaski(&["bench", &twin("llama")]).args(flags).json("");
    let results = report["results"].as_array().unwrap();
    let case =
        |row: &serde_json::Value| format!("{} {} {}", row["depth"], row["sequences"], row["step_tokens"]);
    let cases = ["0 1 8", "0 1 16", "0 3 1", "0 3 4", "70 1 8", "70 1 16", "70 3 1", "70 3 4"];
    assert_eq!(results.iter().map(case).collect::<Vec<_>>(), cases);
    assert!(results.iter().all(|row| row["runs"].as_array().unwrap().len() == 2));

    // The twin has two layers of width 32, with 128 query and 64 key columns, and 320 tokens.
    let (layer, head) = (32.0 * (2.0 * 128.0 + 2.0 * 64.0 + 3.0 * 32.0), 32.0 * 320.0);
    let rate = |name| report["limits"][name].as_f64().unwrap();
    let bytes = 2.0 * (2.0 * layer + head) + 8.0 * 512.0;
    let most_macs = 8.0 * 2.0 * layer + head + 2.0 * 36.0 * 256.0;
    let seconds =
        |macs: f64| (macs / rate("float_macs_per_second")).max(bytes / rate("read_bytes_per_second"));
    // The last layer's later products may run for the output row alone.
    let ours = 8.0 / results[0]["limit"].as_f64().unwrap();
    assert!((seconds(most_macs - 7.0 * layer) * 0.999..seconds(most_macs) * 1.001).contains(&ours));
}
