//! The mixers that keep a state of fixed size in place of keys and values.

use std::ops::Range;

use chaski_formats::Tensor;
use chaski_program::{Activation, Convolution, DeltaRule, Norm, Op, Value};

use super::{Linear, Net, Sublayer};
use crate::{Error, Result};

/// A depthwise convolution's weights: a row of taps for each channel.
struct Kernel {
    weights: Vec<f32>,
    taps: usize,
}

impl Kernel {
    fn new(tensor: &Tensor, channels: usize) -> Result<Self> {
        if tensor.rows() != channels {
            let problem = format!("has the shape {:?}, but there are {channels} channels", tensor.shape());
            return Err(Error::tensor(tensor.name(), problem));
        }
        Ok(Self { weights: tensor.to_f32(), taps: tensor.columns() })
    }

    fn convolve(&self, net: &mut Net, input: Value, channels: Range<usize>) -> Value {
        let row = |tap| channels.clone().map(move |channel| self.weights[channel * self.taps + tap]);
        let state = net.ops.state(self.taps.saturating_sub(1) * channels.len());
        let convolution = Convolution { taps: (0..self.taps).flat_map(row).collect(), state };
        net.ops.push(Op::Convolve { input, convolution })
    }
}

/// For each token, the row of the one before it, and zeros for the first.
pub(crate) fn delayed(net: &mut Net, input: Value) -> Value {
    let width = net.width(input);
    Kernel { weights: [1.0, 0.0].repeat(width), taps: 2 }.convolve(net, input, 0..width)
}

/// LFM2's convolution between two gates.
pub(crate) struct ShortConvolution;

impl Sublayer for ShortConvolution {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let width = net.description.width;
        let parts = ["shortconv.in_gate", "shortconv.out_gate", "shortconv.in"].map(|name| (name, width));
        let parts = Linear::take(net, "shortconv.in_proj")?.split(parts)?;
        let kernel = Kernel::new(&net.tensor("shortconv.conv.weight")?, width)?;

        let [before, after, x] = Linear::apply_all(parts, net, input)?;
        let x = net.ops.gate(Activation::Identity, before, x);
        let x = kernel.convolve(net, x, 0..width);
        let x = net.ops.gate(Activation::Identity, after, x);
        let x = net.narrow(x);
        net.linear("shortconv.out_proj", x)
    }
}

/// Gated DeltaNet: a convolution, the gated delta rule, and a gated norm.
pub(crate) struct GatedDelta {
    key_width: usize,
    key_head_count: usize,
    /// For each value head, the key head that it reads.
    key_heads: Vec<usize>,
}

impl GatedDelta {
    pub fn new(net: &Net) -> Result<Self> {
        let settings = net.settings;
        let (keys, values) = (settings.count("ssm.group_count")?, settings.count("ssm.time_step_rank")?);
        let grouped = settings.get("ssm.value_heads_grouped")?.unwrap_or(false);
        let key_head = |head: usize| if grouped { head * keys / values } else { head % keys };
        let key_heads = (0..values).map(key_head).collect();
        Ok(Self { key_width: settings.count("ssm.state_size")?, key_head_count: keys, key_heads })
    }

    /// The matrices of queries, keys, values, the output's gate, strengths and decays.
    fn matrices(&self, net: &mut Net, values: usize) -> Result<[Linear; 6]> {
        let (keys, heads) = (self.key_head_count * self.key_width, self.key_heads.len());
        let mixed = ("attn_qkv", 2 * keys + values);
        let [mixed, gate] = take_pair(net, "attn_qkv_gate", [mixed, ("attn_gate", values)])?;
        let [strength, decay] =
            take_pair(net, "ssm_beta_alpha", [("ssm_beta", heads), ("ssm_alpha", heads)])?;
        let [query, key, value] = mixed.split([("attn_q", keys), ("attn_k", keys), ("attn_v", values)])?;
        Ok([query, key, value, gate, strength, decay.with_bias(&net.tensor("ssm_dt.bias")?)?])
    }

    /// Scales each head to this length.
    fn to_length(&self, net: &mut Net, input: Value, length: f32) -> Value {
        let width = self.key_width as f32;
        let weight = Some(vec![length / width.sqrt(); self.key_width].into());
        let norm = Norm { epsilon: 1e-6 / width, weight, ..net.plain_norm(self.key_width) };
        net.ops.push(Op::Norm { input, norm })
    }
}

/// Two matrices, which newer files keep as one.
fn take_pair(net: &mut Net, fused: &str, parts: [(&str, usize); 2]) -> Result<[Linear; 2]> {
    if net.has(fused) {
        return Linear::take(net, fused)?.split(parts);
    }
    let [first, second] = parts.map(|(name, rows)| Linear::take(net, name)?.expect_rows(rows));
    Ok([first?, second?])
}

impl Sublayer for GatedDelta {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let output = Linear::take(net, "ssm_out")?;
        let (keys, values) = (self.key_head_count * self.key_width, output.columns());
        let matrices = self.matrices(net, values)?;
        let kernel = Kernel::new(&net.tensor("ssm_conv1d.weight")?, 2 * keys + values)?;

        let [query, key, value, gate, strength, decay] = Linear::apply_all(matrices, net, input)?;
        let channels = [(query, 0..keys), (key, keys..2 * keys), (value, 2 * keys..2 * keys + values)];
        let [query, key, value] = channels.map(|(input, channels)| {
            let mixed = kernel.convolve(net, input, channels);
            net.ops.activate(Activation::Silu, mixed)
        });
        let (rate, factors) = (net.ops.activate(Activation::Softplus, decay), net.vector("ssm_a")?);
        let rule = DeltaRule {
            query: self.to_length(net, query, 1.0 / (self.key_width as f32).sqrt()),
            key: self.to_length(net, key, 1.0),
            value,
            log_decay: net.ops.push(Op::Scale { input: rate, factors }),
            strength: net.ops.activate(Activation::Sigmoid, strength),
            key_width: self.key_width,
            key_heads: self.key_heads.clone(),
            state: net.ops.state(self.key_width * values),
        };
        let heads = net.ops.push(Op::DeltaRule(rule));
        let (heads, gate) = (net.narrow(heads), net.narrow(gate));
        let heads = net.group_norm("ssm_norm", heads, values / self.key_heads.len())?;
        let gated = net.ops.gate(Activation::Silu, gate, heads);
        output.apply(net, gated)
    }
}
