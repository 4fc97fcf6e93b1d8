//! Flags for each sampling setting. One that is not given keeps the model's default.

use chaski::Sampling;
use clap::Args;

use super::Count;

/// Changes to the model's sampling defaults.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Sampling (the model's own defaults replace those shown)")]
#[command(allow_negative_numbers = true)]
pub struct SamplingFlags {
    /// Temperature; 0 always takes the likeliest token [default: 0.8]
    #[arg(long, value_name = "T", alias = "temperature")]
    temp: Option<f32>,

    /// Keep the K likeliest tokens; 0 is off [default: 40]
    #[arg(long, value_name = "K")]
    top_k: Option<Count>,

    /// Keep the likeliest tokens that make up P; 1 is off [default: 0.95]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,

    /// Keep the tokens at least P times as likely as the best; 0 is off [default: 0.05]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,

    /// Locally typical sampling; 1 is off [default: 1]
    #[arg(long, value_name = "P", alias = "typical-p")]
    typical: Option<f32>,

    /// Tail-free sampling; 1 is off [default: 1]
    #[arg(long, value_name = "Z")]
    tfs: Option<f32>,

    /// Apply the temperature before the filters, as transformers does
    #[arg(long)]
    temp_first: bool,

    /// The same seed gives the same text; -1 picks one [default: -1]
    #[arg(short, long, value_name = "N", value_parser = seed)]
    seed: Option<Seed>,

    /// Penalty on recent tokens; 1 is off [default: 1]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,

    /// Taken from a recent token's logit for each time that it occurs [default: 0]
    #[arg(long, value_name = "X")]
    frequency_penalty: Option<f32>,

    /// Taken from a recent token's logit once [default: 0]
    #[arg(long, value_name = "X")]
    presence_penalty: Option<f32>,

    /// How many tokens are recent; -1 is all [default: 64]
    #[arg(long, value_name = "N")]
    repeat_last_n: Option<Count>,

    /// DRY's penalty on continuing a repeated run; 0 is off [default: 0]
    #[arg(long, value_name = "X")]
    dry_multiplier: Option<f32>,

    /// Its growth for each token of the run [default: 1.75]
    #[arg(long, value_name = "X")]
    dry_base: Option<f32>,

    /// The shortest run that is penalised [default: 2]
    #[arg(long, value_name = "N")]
    dry_allowed_length: Option<usize>,

    /// How many tokens DRY searches; -1 is all [default: 64]
    #[arg(long, value_name = "N")]
    dry_penalty_last_n: Option<Count>,

    /// A text that ends a run, in place of the usual four; repeatable, or "none"
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    dry_sequence_breaker: Vec<String>,

    /// Change a token's logit, as in 15043+1.5 or 2-inf; repeatable
    #[arg(short, long, value_name = "ID±BIAS", value_parser = logit_bias)]
    logit_bias: Vec<(u32, f32)>,
}

#[derive(Clone, Copy, Debug)]
struct Seed(Option<u64>);

fn seed(text: &str) -> Result<Seed, &'static str> {
    match text {
        "-1" => Ok(Seed(None)),
        _ => text.parse().map(|seed| Seed(Some(seed))).or(Err("a seed is -1, or from 0 to 2^64 - 1")),
    }
}

fn logit_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parse = || {
        let (token, bias) = text.split_at(text.find(['+', '-'])?);
        Some((token.parse().ok()?, bias.parse().ok()?))
    };
    parse().ok_or("write a token id, a sign and a number, as in 15043+1.5")
}

impl SamplingFlags {
    /// `settings`, with the flags that were given in place of theirs.
    pub fn apply(&self, mut settings: Sampling) -> Sampling {
        fn set<T>(setting: &mut T, flag: Option<T>) {
            flag.into_iter().for_each(|value| *setting = value);
        }
        let window = |flag: Option<Count>| flag.map(|count| count.0.unwrap_or(usize::MAX));
        set(&mut settings.temperature, self.temp);
        set(&mut settings.top_k, self.top_k.map(|count| count.0.unwrap_or(0)));
        set(&mut settings.top_p, self.top_p);
        set(&mut settings.min_p, self.min_p);
        set(&mut settings.typical_p, self.typical);
        set(&mut settings.tail_free, self.tfs);
        set(&mut settings.seed, self.seed.map(|seed| seed.0));
        set(&mut settings.repetition_penalty, self.repeat_penalty);
        set(&mut settings.frequency_penalty, self.frequency_penalty);
        set(&mut settings.presence_penalty, self.presence_penalty);
        set(&mut settings.penalty_last_n, window(self.repeat_last_n));
        set(&mut settings.dry.multiplier, self.dry_multiplier);
        set(&mut settings.dry.base, self.dry_base);
        set(&mut settings.dry.allowed_length, self.dry_allowed_length);
        set(&mut settings.dry.last_n, window(self.dry_penalty_last_n));
        if !self.dry_sequence_breaker.is_empty() {
            let breakers = self.dry_sequence_breaker.iter().filter(|&breaker| breaker != "none");
            settings.dry.breakers = breakers.cloned().collect();
        }
        settings.temperature_first |= self.temp_first;
        settings.logit_bias.extend(&self.logit_bias);
        settings
    }
}
