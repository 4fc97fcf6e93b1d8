//! What the server's routes do where a request is silent.

use std::sync::Arc;

use anyhow::Result;
use chaski::Sampling;
use chaski_server::Defaults;
use clap::Args;
use serde_json::{Map, Value};

use super::{Count, SamplingFlags};
use crate::embed::PoolingName;

#[derive(Args, Debug)]
#[command(next_help_heading = "Replies, where a request is silent")]
pub struct ReplyFlags {
    /// The most tokens in a reply
    #[arg(short = 'n', long, value_name = "N", aliases = ["predict", "n-predict"], allow_negative_numbers = true)]
    max_tokens: Option<Count>,

    /// Let a reply go on past the context, by forgetting the older half
    #[arg(long, overrides_with = "no_context_shift")]
    context_shift: bool,

    #[arg(long, hide = true)]
    no_context_shift: bool,

    /// Variables for the chat template, such as '{"enable_thinking": false}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    chat_template_kwargs: Option<Map<String, Value>>,

    /// Whether a thinking model reasons; auto leaves it to the chat template
    #[arg(long, alias = "rea", value_name = "WHEN", value_parser = ["on", "off", "auto"], default_value = "auto")]
    reasoning: String,

    /// The most tokens of reasoning, after which the model must answer
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    reasoning_budget: Option<Count>,

    /// How an embedding's tokens become one vector [default: as the model says]
    #[arg(long)]
    pooling: Option<PoolingName>,
}

impl ReplyFlags {
    pub fn defaults(&self, sampling: &SamplingFlags) -> Result<Defaults> {
        sampling.apply(Sampling::default()).validate(usize::MAX)?;
        let sampling = sampling.clone();
        Ok(Defaults {
            sampling: Some(Arc::new(move |settings| sampling.apply(settings))),
            max_tokens: self.max_tokens.and_then(|count| count.0),
            template_variables: self.chat_template_kwargs.clone().unwrap_or_default(),
            reasoning: (self.reasoning != "auto").then(|| self.reasoning == "on"),
            reasoning_budget: self.reasoning_budget.and_then(|count| count.0),
            context_shift: self.context_shift,
            pooling: self.pooling.map(Into::into),
        })
    }
}
