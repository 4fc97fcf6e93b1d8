//! Qwen 2 and 3.

use chaski_program::{NormKind::Rms, Pairing};

use super::Architecture;
use crate::layers::{DenseOrMixture, Net, SelfAttention};
use crate::source::Settings;
use crate::source::folder::{Config, Family};
use crate::{Error, Result};

pub(super) const QWEN2: Architecture = Architecture::decoder("qwen2", Rms, qwen2, &[folder(&["qwen2"])]);
pub(super) const QWEN3: Architecture = Architecture::decoder("qwen3", Rms, qwen3, &[folder(&["qwen3"])]);
pub(super) const QWEN3_MOE: Architecture =
    Architecture::decoder("qwen3moe", Rms, qwen3, &[folder(&["qwen3_moe"])]);

fn qwen2(net: &mut Net) -> Result<()> {
    let attention = SelfAttention::rotary(net, Pairing::Halves)?;
    let network = DenseOrMixture::swiglu(net, false)?;
    net.decoder(|net, x| net.sequential(x, &attention, &network))
}

fn qwen3(net: &mut Net) -> Result<()> {
    let attention = SelfAttention { head_norms: true, ..SelfAttention::rotary(net, Pairing::Halves)? };
    let network = DenseOrMixture::swiglu(net, true)?;
    net.decoder(|net, x| net.sequential(x, &attention, &network))
}

const fn folder(model_types: &'static [&'static str]) -> Family {
    Family { settings: refuse_window, ..Family::of(model_types) }
}

/// Every released model names a window and turns it off.
fn refuse_window(config: &Config, _: &mut Settings) -> Result<()> {
    match config.get("use_sliding_window")? {
        Some(true) => Err(Error::Unsupported("use_sliding_window in a Qwen model".into())),
        _ => Ok(()),
    }
}
