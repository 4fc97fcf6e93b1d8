//! The feed-forward network that is a mixture of experts.

use chaski_program::{Activation, Expert, ExpertGroups, Experts, Op, Routing, Scoring, Value};

use super::{FeedForward, Linear, Net, Sublayer};
use crate::Result;

/// Routed experts, and a shared one if the model has it.
#[derive(Clone)]
pub(crate) struct Mixture {
    pub activation: Activation,
    pub routing: Routing,
    count: usize,
}

impl Mixture {
    /// `normalise` says whether the chosen weights sum to 1, for files that do not.
    pub fn new(net: &Net, activation: Activation, normalise: bool) -> Result<Self> {
        let settings = net.settings;
        let last_choice_bias = format!("blk.{}.exp_probs_b.bias", net.description.layers - 1);
        let scoring = match settings.get::<u32>("expert_gating_func")? {
            // Only routers with a sigmoid have a bias for the choice, and some files do not say more.
            None | Some(0) if net.weights.get(&last_choice_bias).is_some() => Scoring::Sigmoid,
            None | Some(0 | 1) => Scoring::Softmax,
            Some(2) => Scoring::Sigmoid,
            Some(other) => {
                return Err(settings.fault("expert_gating_func", format!("is {other}, not 1 or 2")));
            }
        };
        let groups = match settings.optional_count("expert_group_count")? {
            None | Some(1) => None,
            Some(count) => Some(ExpertGroups {
                count,
                kept: settings.count("expert_group_used_count")?,
                // DeepSeek-V3 brought in both the sigmoid and the sum of a group's best two.
                summed: if scoring == Scoring::Sigmoid { 2 } else { 1 },
            }),
        };
        let routing = Routing {
            chosen: settings.count("expert_used_count")?,
            scoring,
            choice_bias: None,
            groups,
            normalise: settings.get("expert_weights_norm")?.unwrap_or(normalise),
            factors: [settings.positive("expert_weights_scale")?.unwrap_or(1.0)].into(),
        };
        Ok(Self { activation, routing, count: settings.count("expert_count")? })
    }

    /// The weighted sum of the experts that `scores` choose.
    pub fn routed(&self, net: &mut Net, input: Value, scores: Value) -> Result<Value> {
        let mut routing = self.routing.clone();
        routing.choice_bias = net.optional_vector("exp_probs_b.bias");
        let inner: Vec<[Linear; 2]> = if net.has("ffn_gate_up_exps") {
            let fused = self.take(net, "ffn_gate_up")?;
            fused.into_iter().map(|both| both.halves("ffn_gate", "ffn_up")).collect::<Result<_>>()?
        } else {
            self.take(net, "ffn_gate")?.into_iter().zip(self.take(net, "ffn_up")?).map(Into::into).collect()
        };
        let mut experts = Vec::new();
        for ([gate, up], down) in inner.into_iter().zip(self.take(net, "ffn_down")?) {
            experts.push(Expert {
                gate: gate.projection(net)?,
                up: up.projection(net)?,
                down: down.projection(net)?,
            });
        }
        let experts = Experts { experts, activation: self.activation, routing };
        Ok(net.ops.push_named("ffn_exps", Op::Experts { input, scores, experts }))
    }

    /// One matrix of each expert, whether they are stored apart or stacked.
    fn take(&self, net: &mut Net, name: &str) -> Result<Vec<Linear>> {
        if net.has(&format!("{name}.0")) {
            return (0..self.count).map(|expert| Linear::take(net, &format!("{name}.{expert}"))).collect();
        }
        Linear::take(net, &format!("{name}_exps"))?.parts(self.count)
    }
}

impl Sublayer for Mixture {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        let scores = Linear::take(net, "ffn_gate_inp")?.expect_rows(self.count)?.apply(net, input)?;
        let routed = self.routed(net, input, scores)?;
        if !net.has("ffn_down_shexp") {
            return Ok(routed);
        }
        let mut shared =
            FeedForward { activation: self.activation, gated: true, suffix: "_shexp" }.apply(net, input)?;
        if net.has("ffn_gate_inp_shexp") {
            let weight = net.linear("ffn_gate_inp_shexp", input)?;
            shared = net.ops.gate(Activation::Sigmoid, weight, shared);
        }
        Ok(net.ops.add(routed, shared))
    }
}

/// A gated network that is a mixture in the layers that have a router.
pub(crate) struct DenseOrMixture {
    dense: FeedForward,
    mixture: Option<Mixture>,
}

impl DenseOrMixture {
    /// See [`Mixture::new`] for `normalise`.
    pub fn swiglu(net: &Net, normalise: bool) -> Result<Self> {
        let dense = FeedForward::gated(net, Activation::Silu)?;
        let experts = net.settings.optional_count("expert_count")?;
        Ok(Self {
            dense,
            mixture: experts.map(|_| Mixture::new(net, dense.activation, normalise)).transpose()?,
        })
    }
}

impl Sublayer for DenseOrMixture {
    fn apply(&self, net: &mut Net, input: Value) -> Result<Value> {
        match &self.mixture {
            Some(mixture) if !net.has("ffn_down") => mixture.apply(net, input),
            _ => self.dense.apply(net, input),
        }
    }
}
