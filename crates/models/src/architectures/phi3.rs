//! Phi 3 and 4: fused matrices, and LongRoPE in the long models.

use chaski_program::{Activation, NormKind::Rms, Pairing};

use super::Architecture;
use crate::Result;
use crate::layers::{FeedForward, Net, SelfAttention};
use crate::source::folder::Family;

pub(super) const PHI3: Architecture = Architecture::new("phi3", Rms, phi3, &[FOLDER]);

fn phi3(net: &mut Net) -> Result<()> {
    let attention = SelfAttention::rotary(net, Pairing::Halves)?.with_window(SelfAttention::window(net)?);
    let network = FeedForward::gated(net, Activation::Silu)?;
    net.decoder(|net, x| net.sequential(x, &attention, &network))
}

const FOLDER: Family = Family { names: &[("mlp.gate_up_proj", "ffn_up")], ..Family::of(&["phi3"]) };
