//! Fills an engine's context, and compares the process's peak memory with the estimate. Linux only.
//!
//! `cargo run --release --example peak_memory -- MODEL TOKENS`

use std::error::Error;

use chaski::{Engine, ModelInfo, ModelOptions, Request, Workload};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, tokens] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give MODEL TOKENS".into());
    };
    let context: usize = tokens.parse()?;
    let info =
        ModelInfo::open_with(model, &ModelOptions { context: Some(context), ..ModelOptions::default() })?;
    let needs = info.estimate(&Workload::new(context));
    let estimate = (needs.model + needs.cache + needs.compute + info.overhead()) as f64 / f64::from(1 << 20);

    let prompt: Vec<_> = (0..context.saturating_sub(16) as u32).map(|index| 100 + index % 199).collect();
    Engine::new(&info.load()?)?.generate(Request { ignore_eos: true, ..Request::new(prompt) })?;

    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).ok_or("no VmHWM")?;
    let peak = peak.parse::<f64>()? / 1024.0;
    println!("estimate {estimate:.0} MiB, peak {peak:.0} MiB: {:+.1}%", 100.0 * (estimate / peak - 1.0));
    Ok(())
}
