//! Multi-head attention over a sequence's own tokens.

use chaski_program::{
    Attention, KvLayer, KvSlot, Op, Pairing, Retention, RopeId, ScaleGrowth, ScoreBias, Value,
};

use super::rope::Rotary;
use super::{Linear, Net, Sublayer};
use crate::Result;

/// The count of key heads is whatever each layer's tensors have.
#[derive(Clone)]
pub(crate) struct SelfAttention {
    pub heads: usize,
    pub head_width: usize,
    pub rope: Option<RopeId>,
    /// Whether each query and key head has a norm before it turns.
    pub head_norms: bool,
    pub scores: Attention,
    /// Where it stores, if another pass has made room already.
    pub slot: Option<KvSlot>,
}

impl SelfAttention {
    /// With no sense of position.
    pub fn new(net: &Net) -> Result<Self> {
        let settings = net.settings;
        let head_width = settings.head_width()?;
        let scores = Attention {
            scale: settings.positive("attention.scale")?.unwrap_or(1.0 / (head_width as f32).sqrt()),
            scale_growth: scale_growth(net)?,
            soft_cap: settings.positive("attn_logit_softcapping")?,
            ..Attention::default()
        };
        Ok(Self {
            heads: settings.count("attention.head_count")?,
            head_width,
            rope: None,
            head_norms: false,
            scores,
            slot: None,
        })
    }

    /// With the RoPE that the model's settings describe.
    pub fn rotary(net: &mut Net, pairing: Pairing) -> Result<Self> {
        let rope = Rotary::read(net, pairing)?.add_to(net)?;
        Ok(Self { rope: Some(rope), ..Self::new(net)? })
    }

    /// With ALiBi, whose gentlest slope is about `2^-steps`.
    pub fn alibi(net: &Net, steps: f32) -> Result<Self> {
        let mut attention = Self::new(net)?;
        // Heads past the last power of two take the slopes between the others'.
        let evenly = 1 << attention.heads.ilog2();
        let place =
            |head: usize| if head < evenly { head as f32 + 1.0 } else { (head - evenly) as f32 + 0.5 };
        let slopes = (0..attention.heads).map(|head| (-steps * place(head) / evenly as f32).exp2());
        attention.scores.bias = Some(ScoreBias::Slopes(slopes.collect()));
        Ok(attention)
    }

    /// The model's window, unless it covers all that the model was trained on.
    pub fn window(net: &Net) -> Result<Option<usize>> {
        let window = net.settings.optional_length("attention.sliding_window")?;
        Ok(window.filter(|&window| window < net.description.trained_context))
    }

    pub fn with_window(mut self, window: Option<usize>) -> Self {
        self.scores.window = window;
        self
    }

    /// The query, key and value matrices, which may be stored as one.
    pub fn matrices(&self, net: &mut Net, queries: usize) -> Result<[Linear; 3]> {
        if net.has("attn_qkv") {
            let fused = Linear::take(net, "attn_qkv")?;
            let keys = (fused.rows().saturating_sub(queries) / 2).max(self.head_width);
            let [query, key, value] =
                fused.split([("attn_q", queries), ("attn_k", keys), ("attn_v", keys)])?;
            return Ok([query.with_own_bias(net)?, key.with_own_bias(net)?, value.with_own_bias(net)?]);
        }
        let query = Linear::take(net, "attn_q")?.expect_rows(queries)?;
        Ok([query, Linear::take(net, "attn_k")?, Linear::take(net, "attn_v")?])
    }

    /// The queries, keys and values.
    pub fn project(&self, net: &mut Net, input: Value) -> Result<[Value; 3]> {
        let matrices = self.matrices(net, self.heads * self.head_width)?;
        Linear::apply_all(matrices, net, input)
    }

    /// Norms and turns queries or keys.
    pub fn prepare(&self, net: &mut Net, norm: &str, mut input: Value) -> Result<Value> {
        if self.head_norms {
            input = net.group_norm(norm, input, self.head_width)?;
        }
        Ok(self.rope.map_or(input, |rope| net.ops.push(Op::Rope { input, rope })))
    }

    /// Caches prepared keys and their values.
    pub fn store(&self, net: &mut Net, key: Value, value: Value) -> KvSlot {
        let heads = (net.width(key) / self.head_width).max(1);
        let layer = KvLayer {
            heads,
            key_width: self.head_width,
            value_width: net.width(value) / heads,
            rope: self.rope,
        };
        let slot = match &mut net.scratch {
            Some((retention, slot)) => {
                *slot.get_or_insert_with(|| net.ops.kv_slot(*retention, KvLayer { rope: None, ..layer }))
            }
            None => self.slot.unwrap_or_else(|| {
                net.ops.kv_slot(self.scores.window.map_or(Retention::All, Retention::Window), layer)
            }),
        };
        net.ops.push(Op::StoreKv { key, value, slot });
        slot
    }

    /// The heads' results for prepared queries.
    pub fn attend(&self, net: &mut Net, query: Value, slot: KvSlot) -> Value {
        let heads = net.ops.push(Op::Attention { query, slot, attention: self.scores.clone() });
        net.narrow(heads)
    }

    /// All that lies between the first projections and the last.
    pub fn mix(&self, net: &mut Net, [query, key, value]: [Value; 3]) -> Result<Value> {
        let query = self.prepare(net, "attn_q_norm", query)?;
        let key = self.prepare(net, "attn_k_norm", key)?;
        let slot = self.store(net, key, value);
        Ok(self.attend(net, query, slot))
    }
}

impl Sublayer for SelfAttention {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let projected = self.project(net, input)?;
        let heads = self.mix(net, projected)?;
        net.linear("attn_output", heads)
    }
}

fn scale_growth(net: &Net) -> Result<Option<ScaleGrowth>> {
    let Some(rate) = net.settings.positive("attention.temperature_scale")? else { return Ok(None) };
    let period = match net.settings.optional_length("attention.temperature_length")? {
        Some(period) => period,
        None => net.settings.length("rope.scaling.original_context_length")?,
    };
    Ok(Some(ScaleGrowth { rate, period }))
}
