//! Rotary position embeddings, and the ways of stretching them over a longer context.

use std::f32::consts::TAU;

use chaski_formats::Tensor;
use chaski_program::{Pairing, Rope, RopeId};

use super::Net;
use super::net::expect_shape;
use crate::source::Settings;
use crate::{Error, Result};

pub(crate) const DEFAULT_BASE: f32 = 10_000.0;

/// A rotary embedding before its frequencies are worked out.
#[derive(Clone)]
pub(crate) struct Rotary {
    pub head_width: usize,
    pub first_column: usize,
    /// How many columns turn.
    pub width: usize,
    pub pairing: Pairing,
    pub base: f32,
    pub scaling: Scaling,
    /// Divides each pair's frequency: Llama 3's and LongRoPE's scaling.
    pub divisors: Option<Tensor>,
    pub magnitude: f32,
}

#[derive(Clone, Copy)]
pub(crate) enum Scaling {
    /// Every pair is slowed by this factor.
    Linear(f32),
    Yarn(Yarn),
}

/// Slows the pairs that turn few times over the first context, and leaves the fast ones.
#[derive(Clone, Copy)]
pub(crate) struct Yarn {
    pub factor: f32,
    original_context: f32,
    /// The counts of turns between which pairs are slowed in part.
    turns: [f32; 2],
    /// Whether that range is widened to whole pairs.
    pub truncate: bool,
}

/// YaRN's correction for the flatter attention of a longer context.
pub(crate) fn yarn_magnitude(factor: f32, strength: f32) -> f32 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

impl Rotary {
    /// The model's main rotary embedding.
    pub fn read(net: &mut Net, pairing: Pairing) -> Result<Self> {
        let (settings, trained) = (net.settings, net.description.trained_context);
        let head_width = settings.head_width()?;
        let original = settings.optional_length("rope.scaling.original_context_length")?.unwrap_or(trained);
        let factor = settings.positive("rope.scaling.factor")?.or(settings.positive("rope.scale_linear")?);
        let mut magnitude = settings.positive("rope.scaling.attn_factor")?.unwrap_or(1.0);
        let scaling = match settings.get("rope.scaling.type")? {
            Some("none" | "longrope") => Scaling::Linear(1.0),
            None | Some("linear") => Scaling::Linear(factor.unwrap_or(1.0)),
            Some("yarn") => {
                let yarn =
                    Yarn::read(settings, factor.unwrap_or(trained as f32 / original as f32), original)?;
                // Files with this multiplier stretch queries and keys whole, and leave RoPE alone.
                let is_whole = settings.positive("rope.scaling.yarn_log_multiplier")?.is_some();
                let usual = if is_whole { 1.0 } else { yarn_magnitude(yarn.factor, 1.0) };
                magnitude *= settings.positive("rope.scaling.yarn_attn_factor")?.unwrap_or(usual);
                Scaling::Yarn(yarn)
            }
            Some(other) => return Err(Error::Unsupported(format!("the RoPE scaling {other:?}"))),
        };
        let long = net.optional_tensor("rope_factors_long.weight");
        let short = net.optional_tensor("rope_factors_short.weight");
        let is_long = net.options.context.unwrap_or(trained) > original;
        Ok(Self {
            head_width,
            first_column: 0,
            width: settings.optional_count("rope.dimension_count")?.unwrap_or(head_width),
            pairing,
            base: settings.positive("rope.freq_base")?.unwrap_or(DEFAULT_BASE),
            scaling,
            divisors: net.optional_tensor("rope_freqs.weight").or(if is_long { long } else { short }),
            magnitude,
        })
    }

    /// That of Gemma's windowed layers, which is never stretched.
    pub fn of_windowed_layers(net: &Net) -> Result<Self> {
        let settings = net.settings;
        let head_width =
            settings.optional_count("attention.key_length_swa")?.unwrap_or(settings.head_width()?);
        Ok(Self {
            head_width,
            first_column: 0,
            width: settings.optional_count("rope.dimension_count_swa")?.unwrap_or(head_width),
            pairing: Pairing::Halves,
            base: settings.positive("rope.freq_base_swa")?.unwrap_or(DEFAULT_BASE),
            scaling: Scaling::Linear(1.0),
            divisors: None,
            magnitude: 1.0,
        })
    }

    pub fn add_to(self, net: &mut Net) -> Result<RopeId> {
        let pairs = self.width / 2;
        let divisors = match &self.divisors {
            Some(divisors) => expect_shape(divisors, &[pairs]).map(|()| divisors.to_f32())?,
            None => vec![1.0; pairs],
        };
        let frequency = |(pair, divisor): (usize, f32)| {
            let plain = 1.0 / (divisor * self.base.powf(2.0 * pair as f32 / self.width as f32));
            match self.scaling {
                Scaling::Linear(factor) => plain / factor,
                Scaling::Yarn(yarn) => {
                    let slowed = yarn.share_slowed(pair, self.width, self.base);
                    plain / yarn.factor * slowed + plain * (1.0 - slowed)
                }
            }
        };
        let frequencies: Vec<f32> = divisors.into_iter().enumerate().map(frequency).collect();
        if !frequencies.iter().all(|frequency| frequency.is_finite()) || !self.magnitude.is_finite() {
            return Err(net.settings.fault("rope.scaling.type", "gives frequencies that are not numbers"));
        }
        let Self { head_width, first_column, pairing, magnitude, .. } = self;
        Ok(net.ops.rope(Rope { head_width, first_column, pairing, frequencies, magnitude }))
    }
}

impl Yarn {
    fn read(settings: &Settings, factor: f32, original_context: usize) -> Result<Self> {
        let fast = settings.positive("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0);
        let slow = settings.positive("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0);
        let truncate = settings.get("rope.scaling.yarn_truncate")?.unwrap_or(true);
        Ok(Self { factor, original_context: original_context as f32, turns: [fast, slow], truncate })
    }

    fn share_slowed(self, pair: usize, width: usize, base: f32) -> f32 {
        let pair_that_turns =
            |turns: f32| width as f32 * (self.original_context / (turns * TAU)).log(base) / 2.0;
        let [first, last] = self.turns.map(pair_that_turns);
        let (first, last) = if self.truncate { (first.floor(), last.ceil()) } else { (first, last) };
        let (first, last) = (first.max(0.0), last.min(width as f32 - 1.0));
        ((pair as f32 - first) / (last - first).max(0.001)).clamp(0.0, 1.0)
    }
}
