//! A model before and after loading.
//!
//! `cargo run --release --example model -- MODEL`

use chaski::text::Encode;
use chaski::{ModelInfo, Result, Workload};

fn main() -> Result<()> {
    let name = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into());

    // This reads no weights, and fails if the model is not supported.
    let info = ModelInfo::open(name)?;
    let about = info.description();
    println!("{}: {} layers, trained on {} tokens", about.architecture, about.layers, about.trained_context);
    let needs = info.estimate(&Workload::new(4096));
    println!("4,096 tokens need {} MiB", (needs.model + needs.cache + needs.compute) >> 20);

    let model = info.load()?;
    let tokenizer = model.tokenizer();
    let tokens = tokenizer.encode("The runner left at dawn.", Encode::default())?;
    println!("{tokens:?} is {:?}", tokenizer.decode(&tokens));
    Ok(())
}
