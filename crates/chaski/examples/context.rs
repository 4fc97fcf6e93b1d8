//! The low level: one prompt, forked into three sequences that share each pass.
//!
//! `cargo run --release --example context -- MODEL`

use chaski::text::Encode;
use chaski::{Batch, Context, Model, Output, Result};

fn main() -> Result<()> {
    let model = Model::load(std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into()))?;
    let encode = Encode { add_special: true, parse_special: false };
    let prompt = model.tokenizer().encode("The runner left at dawn, and", encode)?;
    let mut context = Context::new(&model)?;

    let first = context.evaluate(0, 0, &prompt)?.to_vec();
    let mut batch = Batch::new();
    for sequence in 0..3 {
        let sampler = model.sampler(model.sampling())?;
        let token = sampler.sample(&first, &chaski::sampling::Draw::after(&prompt, prompt.len()))?.token;
        context.fork(0, sequence)?;
        context.set_sampler(sequence, Some(sampler));
        batch.extend(sequence, &[token], Output::Last);
    }
    for _ in 0..24 {
        context.decode(&batch)?;
        batch.clear();
        for sequence in 0..3 {
            let sample = context.sampled(sequence).expect("its last row gave logits");
            batch.extend(sequence, &[sample.token], Output::Last);
        }
    }
    for sequence in context.sequences() {
        println!("{:?}", model.tokenizer().decode(context.tokens(sequence)));
    }
    println!("{:?}", context.counters());
    Ok(())
}
