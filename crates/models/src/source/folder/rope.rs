//! The RoPE settings that GGUF holds in another form.

use std::f64::consts::TAU;

use chaski_formats::Tensor;

use super::Config;
use crate::layers::rope::{DEFAULT_BASE, yarn_magnitude};
use crate::source::{Settings, Weights};
use crate::{Error, Result};

pub(super) fn translate(config: &Config, settings: &mut Settings) -> Result<()> {
    let kind: Option<String> = settings.get("rope.scaling.type")?;
    if let Some(share) = turning_share(config)?
        && kind.as_deref() != Some("proportional")
    {
        settings.set("rope.dimension_count", (settings.head_width()? as f64 * share) as u64);
    }
    match kind.as_deref() {
        // Dynamic scaling starts only past the trained context, and the others become factors.
        Some("default" | "mrope" | "dynamic" | "llama3" | "proportional") => {
            settings.set("rope.scaling.type", "none");
        }
        Some("longrope" | "su") => {
            settings.set("rope.scaling.type", "longrope");
            settings.set("rope.scaling.attn_factor", longrope_magnitude(config, settings)?);
        }
        Some("yarn") => {
            let strength =
                |name| Ok::<_, Error>(config.get::<f32>(name)?.filter(|&strength| strength != 0.0));
            let (factor, whole) = (stretch(settings)?, strength("rope.mscale_all_dim")?);
            let derived = match (strength("rope.mscale")?, whole) {
                (Some(own), Some(whole)) => yarn_magnitude(factor, own) / yarn_magnitude(factor, whole),
                _ => yarn_magnitude(factor, 1.0),
            };
            settings.set(
                "rope.scaling.yarn_attn_factor",
                config.get("rope.attention_factor")?.unwrap_or(derived),
            );
            settings.set("rope.scaling.yarn_log_multiplier", 0.1 * whole.unwrap_or(0.0));
        }
        _ => {}
    }
    Ok(())
}

/// Adds the tensors of numbers that divide each pair's frequency.
pub(super) fn add_factors(config: &Config, settings: &Settings, weights: &mut Weights) -> Result<()> {
    let mut add = |name: &str, factors: Vec<f32>| {
        weights.insert(name, Tensor::from_f32(name, &[factors.len()], &factors));
    };
    let kind: Option<String> = config.get("rope.rope_type")?.or(config.get("rope.type")?);
    match kind.as_deref() {
        Some("llama3") => add("rope_freqs.weight", llama3_factors(config, settings)?),
        Some("longrope" | "su") => {
            add("rope_factors_long.weight", config.require("rope.long_factor")?);
            add("rope_factors_short.weight", config.require("rope.short_factor")?);
        }
        Some("proportional") => {
            let pairs = settings.head_width()? / 2;
            let turning = (pairs as f64 * turning_share(config)?.unwrap_or(1.0)) as usize;
            let factor = config.get("rope.factor")?.unwrap_or(1.0);
            add(
                "rope_freqs.weight",
                (0..pairs).map(|pair| if pair < turning { factor } else { 1e30 }).collect(),
            );
        }
        _ => {}
    }
    Ok(())
}

fn turning_share(config: &Config) -> Result<Option<f64>> {
    let names = ["rope.partial_rotary_factor", "partial_rotary_factor", "rope_pct"];
    names.iter().find_map(|name| config.get(name).transpose()).transpose()
}

/// How many times longer the context is than the one first trained.
fn stretch(settings: &Settings) -> Result<f32> {
    let ratio = settings.length("context_length")? as f32 / original_context(settings)?;
    Ok(settings.positive("rope.scaling.factor")?.unwrap_or(ratio))
}

fn original_context(settings: &Settings) -> Result<f32> {
    Ok(settings.length("rope.scaling.original_context_length")? as f32)
}

fn longrope_magnitude(config: &Config, settings: &Settings) -> Result<f32> {
    let derived = (1.0 + stretch(settings)?.max(1.0).ln() / original_context(settings)?.ln()).sqrt();
    Ok(config.get("rope.attention_factor")?.unwrap_or(derived))
}

/// Llama 3 slows the pairs that turn few times over the first context, and leaves the fast ones.
fn llama3_factors(config: &Config, settings: &Settings) -> Result<Vec<f32>> {
    let width = settings.optional_count("rope.dimension_count")?.unwrap_or(settings.head_width()?);
    let base = f64::from(settings.positive("rope.freq_base")?.unwrap_or(DEFAULT_BASE));
    let (factor, context) = (config.require::<f64>("rope.factor")?, f64::from(original_context(settings)?));
    let low: f64 = config.require("rope.low_freq_factor")?;
    let high: f64 = config.require("rope.high_freq_factor")?;
    let divisor = |pair: usize| {
        let turns = context * base.powf(-2.0 * pair as f64 / width as f64) / TAU;
        let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
        (1.0 / ((1.0 - kept) / factor + kept)) as f32
    };
    Ok((0..width / 2).map(divisor).collect())
}
