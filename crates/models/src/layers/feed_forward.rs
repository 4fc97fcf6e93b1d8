//! The dense feed-forward network.

use chaski_program::{Activation, Value};

use super::{Linear, Net, Sublayer};
use crate::{Error, Result};

/// `down(activation(up(x)))`, or `down(activation(gate(x)) * up(x))` if it is gated.
#[derive(Clone, Copy)]
pub(crate) struct FeedForward {
    pub activation: Activation,
    pub gated: bool,
    /// Follows each tensor's name.
    pub suffix: &'static str,
}

impl FeedForward {
    /// A gated one, with the activation that the model's files name, or else this.
    pub fn gated(net: &Net, usual: Activation) -> Result<Self> {
        Ok(Self { activation: activation(net, usual)?, gated: true, suffix: "" })
    }

    /// Like [`Self::gated`], without the gate.
    pub fn plain(net: &Net, usual: Activation) -> Result<Self> {
        Ok(Self { gated: false, ..Self::gated(net, usual)? })
    }
}

impl Sublayer for FeedForward {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let [gate, up, down] =
            ["ffn_gate", "ffn_up", "ffn_down"].map(|name| format!("{name}{}", self.suffix));
        let (second, down) = (Linear::take(net, &up)?, Linear::take(net, &down)?);
        let inner = if self.gated {
            // Some files keep the gate as the first half of the other matrix.
            let is_fused = !net.has(&gate) && second.rows() == 2 * down.columns();
            let [gate, up] =
                if is_fused { second.halves(&gate, &up)? } else { [Linear::take(net, &gate)?, second] };
            let [gate, up] = Linear::apply_all([gate, up], net, input)?;
            net.ops.gate(self.activation, gate, up)
        } else {
            let up = second.apply(net, input)?;
            net.ops.activate(self.activation, up)
        };
        down.apply(net, inner)
    }
}

fn activation(net: &Net, usual: Activation) -> Result<Activation> {
    Ok(match net.settings.get("hidden_activation")? {
        None => usual,
        Some("silu" | "swish" | "swiglu") => Activation::Silu,
        Some("gelu") => Activation::Gelu,
        Some("gelu_new" | "gelu_fast" | "gelu_pytorch_tanh") => Activation::GeluTanh,
        Some("relu") => Activation::Relu,
        Some("relu2") => Activation::ReluSquared,
        Some(other) => return Err(Error::Unsupported(format!("the activation {other:?}"))),
    })
}
