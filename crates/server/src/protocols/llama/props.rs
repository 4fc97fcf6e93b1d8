//! `/props`.

use chaski::Sampling;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::app::{Call, VERSION, off_thread};
use crate::error::Result;
use crate::generation::default_sampling;
use crate::models::Need;

/// The sampling settings in force. -1 is no limit, or a random seed.
#[derive(Serialize, JsonSchema)]
pub(super) struct GenerationSettings {
    n_predict: i64,
    seed: serde_json::Number,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    typical_p: f32,
    repeat_last_n: i64,
    repeat_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    dry_multiplier: f32,
    dry_base: f32,
    dry_allowed_length: usize,
    dry_penalty_last_n: i64,
    dry_sequence_breakers: Vec<String>,
}

impl GenerationSettings {
    pub fn new(sampling: &Sampling, max_tokens: Option<usize>) -> Self {
        let count = |count: usize| count.try_into().unwrap_or(-1);
        Self {
            n_predict: max_tokens.map_or(-1, count),
            seed: sampling.seed.map_or((-1).into(), Into::into),
            temperature: sampling.temperature,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            min_p: sampling.min_p,
            typical_p: sampling.typical_p,
            repeat_last_n: count(sampling.penalty_last_n),
            repeat_penalty: sampling.repetition_penalty,
            presence_penalty: sampling.presence_penalty,
            frequency_penalty: sampling.frequency_penalty,
            dry_multiplier: sampling.dry.multiplier,
            dry_base: sampling.dry.base,
            dry_allowed_length: sampling.dry.allowed_length,
            dry_penalty_last_n: count(sampling.dry.last_n),
            dry_sequence_breakers: sampling.dry.breakers.clone(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Props {
    default_generation_settings: DefaultSettings,
    total_slots: usize,
    model_alias: String,
    /// The model's name. Where its files are is not told.
    model_path: String,
    chat_template: String,
    bos_token: String,
    eos_token: String,
    modalities: Value,
    build_info: String,
}

#[derive(Serialize, JsonSchema)]
struct DefaultSettings {
    n_ctx: usize,
    params: GenerationSettings,
}

pub(super) async fn read(call: Call) -> Result<Props> {
    let model = call.app.catalog.lease(call.subject.as_deref(), Need::Any).await?;
    off_thread(move || {
        let sampling = default_sampling(Sampling::default(), &model, &call);
        let params = GenerationSettings::new(&sampling, call.app.defaults.max_tokens);
        let spelling = |name| model.tokenizer().special_tokens().get(name).unwrap_or_default().to_owned();
        Ok(Props {
            default_generation_settings: DefaultSettings { n_ctx: model.context(), params },
            total_slots: model.parallel(),
            model_alias: model.card().name.clone(),
            model_path: model.card().name.clone(),
            chat_template: model.chat_template().map_or("", |template| template.source()).to_owned(),
            bos_token: spelling("bos_token"),
            eos_token: spelling("eos_token"),
            modalities: json!({"vision": false, "audio": false}),
            build_info: format!("chaski-{VERSION}"),
        })
    })
    .await
}
