//! The Rust side of `scripts/binding_speed.py`: `generation_speed MODEL TOKENS`.
//!
//! For each line of its input it streams TOKENS tokens, and prints the seconds and the sum of the ids.

use std::error::Error;
use std::time::Instant;

use chaski::{Engine, EngineOptions, Event, Model, Request, Sampling, Speculation};

fn main() -> Result<(), Box<dyn Error>> {
    let [model, tokens]: [String; 2] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .or(Err("usage: generation_speed MODEL TOKENS"))?;
    let (model, max_tokens) = (Model::load(model)?, Some(tokens.parse()?));
    let plain = EngineOptions { speculation: Speculation::off(), ..EngineOptions::default() };
    let engine = Engine::with_options(&model, plain)?;
    for line in std::io::stdin().lines() {
        let sampling = Some(Sampling { temperature: 0.0, ..model.sampling() });
        let request = Request { max_tokens, sampling, ignore_eos: true, ..Request::new(line?) };
        let (began, mut sum) = (Instant::now(), 0);
        for event in engine.submit(request)? {
            if let Event::Token(token) = event? {
                sum += u64::from(token.id);
            }
        }
        println!("{:.6} {sum}", began.elapsed().as_secs_f64());
    }
    Ok(())
}
