//! DeepSeek's attention, whose heads all derive their keys and values from one short vector.
//!
//! It always runs absorbed: queries are carried into that vector's space, and results back out.

use chaski_program::{Op, Pairing, Part, Value};

use super::rope::{Rotary, Scaling, yarn_magnitude};
use super::{Linear, Net, SelfAttention, Sublayer};
use crate::Result;

pub(crate) struct LatentAttention {
    /// Over one key head: the latent vector, and then the columns that turn.
    absorbed: SelfAttention,
    rank: usize,
    turning: usize,
    /// The columns of a query head that do not turn.
    still: usize,
    value_width: usize,
}

impl LatentAttention {
    pub fn new(net: &mut Net) -> Result<Self> {
        let settings = net.settings;
        // Files from before absorption give the full heads' sizes under the plain keys.
        let size =
            |key: &str| settings.optional_count(&format!("{key}_mla"))?.map_or(settings.count(key), Ok);
        let (key_width, value_width) = (size("attention.key_length")?, size("attention.value_length")?);
        let (rank, turning) =
            (settings.count("attention.kv_lora_rank")?, settings.count("rope.dimension_count")?);
        if turning >= key_width {
            return Err(settings.fault("rope.dimension_count", "leaves no other columns in a head"));
        }
        let rotary = Rotary {
            head_width: rank + turning,
            first_column: rank,
            ..Rotary::read(net, Pairing::Adjacent)?
        };
        let stretch = match (rotary.scaling, settings.positive("rope.scaling.yarn_log_multiplier")?) {
            (Scaling::Yarn(yarn), Some(multiplier)) => yarn_magnitude(yarn.factor, 10.0 * multiplier),
            _ => 1.0,
        };
        let rope = Some(rotary.add_to(net)?);
        let mut absorbed = SelfAttention { head_width: rank + turning, rope, ..SelfAttention::new(net)? };
        absorbed.scores.scale = stretch * stretch / (key_width as f32).sqrt();
        Ok(Self { absorbed, rank, turning, still: key_width - turning, value_width })
    }

    /// For each head, the matrix into the latent space and the one out of it.
    fn head_matrices(&self, net: &mut Net) -> Result<(Vec<Linear>, Vec<Linear>)> {
        let heads = self.absorbed.heads;
        if net.has("attn_k_b") {
            net.discard("attn_kv_b.");
            return Ok((
                Linear::take(net, "attn_k_b")?.parts(heads)?,
                Linear::take(net, "attn_v_b")?.parts(heads)?,
            ));
        }
        let split = |head: Linear| {
            let [key, value] = head.split([("attn_k_b", self.still), ("attn_v_b", self.value_width)])?;
            Ok((key.transposed()?, value))
        };
        Linear::take(net, "attn_kv_b")?.parts(heads)?.into_iter().map(split).collect()
    }
}

fn each_head(net: &mut Net, name: &str, input: Value, heads: Vec<Linear>) -> Result<Value> {
    let heads = heads.into_iter().map(|head| head.projection(net)).collect::<Result<_>>()?;
    Ok(net.ops.push_named(name, Op::HeadLinear { input, heads }))
}

impl Sublayer for LatentAttention {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let Self { absorbed, rank, turning, still, .. } = self;
        let (into_latent, out_of_latent) = self.head_matrices(net)?;
        let keys =
            Linear::take(net, "attn_kv_a_mqa")?.split([("attn_kv_a", *rank), ("attn_k_rope", *turning)])?;
        let [latent, key_turning] = Linear::apply_all(keys, net, input)?;
        let (queries, source) = if net.has("attn_q_a") {
            let compressed = net.linear("attn_q_a", input)?;
            ("attn_q_b", net.norm("attn_q_a_norm", compressed)?)
        } else {
            ("attn_q", input)
        };
        let parts = [(queries, *still), ("attn_q_rope", *turning)];
        let queries = Linear::take(net, queries)?.split_groups(absorbed.heads, parts)?;
        let [query, query_turning] = Linear::apply_all(queries, net, source)?;

        let latent = net.norm("attn_kv_a_norm", latent)?;
        let query = each_head(net, "attn_k_b", query, into_latent)?;
        let [query, key] = [(query, query_turning, absorbed.heads), (latent, key_turning, 1)].map(
            |(first, last, groups)| {
                let parts = vec![
                    Part { value: first, columns: 0..*rank },
                    Part { value: last, columns: 0..*turning },
                ];
                net.ops.push(Op::Join { parts, groups })
            },
        );
        let mixed = absorbed.mix(net, [query, key, latent])?;
        let heads = each_head(net, "attn_v_b", mixed, out_of_latent)?;
        net.linear("attn_output", heads)
    }
}
