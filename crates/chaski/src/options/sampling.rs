//! The options of sampling.

use serde_json::{Map, Value};

use super::{Options, invalid};
use crate::{Model, Result, Sampling};

impl Options {
    /// How to choose tokens: as the model's files say, but for what is given.
    pub fn sampling(&mut self, model: &Model) -> Result<Sampling> {
        let mut sampling = Sampling { seed: self.get("seed")?, ..model.sampling() };
        let numbers = [
            ("temperature", &mut sampling.temperature),
            ("top_p", &mut sampling.top_p),
            ("min_p", &mut sampling.min_p),
            ("typical_p", &mut sampling.typical_p),
            ("tail_free", &mut sampling.tail_free),
            ("repetition_penalty", &mut sampling.repetition_penalty),
            ("frequency_penalty", &mut sampling.frequency_penalty),
            ("presence_penalty", &mut sampling.presence_penalty),
            ("dry_multiplier", &mut sampling.dry.multiplier),
            ("dry_base", &mut sampling.dry.base),
        ];
        numbers.into_iter().try_for_each(|(name, place)| self.read(name, place))?;
        self.read("top_k", &mut sampling.top_k)?;
        self.read("temperature_first", &mut sampling.temperature_first)?;
        self.read("penalize_prompt", &mut sampling.penalize_prompt)?;
        self.read("dry_allowed_length", &mut sampling.dry.allowed_length)?;
        self.read_reach("penalty_last_n", &mut sampling.penalty_last_n)?;
        self.read_reach("dry_last_n", &mut sampling.dry.last_n)?;
        sampling.dry.breakers = self.texts("dry_breakers")?.unwrap_or(sampling.dry.breakers);
        let biases: Map<String, Value> = self.get("logit_bias")?.unwrap_or_default();
        sampling.logit_bias = biases.iter().map(bias).collect::<Result<_>>()?;
        Ok(sampling)
    }

    /// A count of tokens to look back over, where -1 is all of them.
    fn read_reach(&mut self, name: &'static str, place: &mut usize) -> Result<()> {
        if self.get::<i64>(name).is_ok_and(|count| count == Some(-1)) {
            *place = usize::MAX;
            return Ok(());
        }
        self.read(name, place)
    }
}

/// JSON has no infinity, so `false` rules a token out.
fn bias((token, bias): (&String, &Value)) -> Result<(u32, f32)> {
    let number = bias.as_f64().map(|bias| bias as f32).or((bias == false).then_some(f32::NEG_INFINITY));
    token.parse().ok().zip(number).ok_or_else(|| {
        invalid("logit_bias", format_args!("\"{token}\": {bias} is not a token id with a number or false"))
    })
}
