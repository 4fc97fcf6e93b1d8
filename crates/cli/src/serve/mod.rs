//! `chaski serve`.

mod models;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use chaski::Sampling;
use chaski_server::{Access, Config, Defaults, Server};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, Args};
use serde_json::{Map, Value};

use self::models::ModelList;
use crate::embed::PoolingName;
use crate::flags::{Count, EngineFlags, SamplingFlags};
use crate::{input, terminal};

#[derive(Args)]
#[command(
    after_help = "The sampling defaults shown are those of llama-server's routes. Each protocol has its own."
)]
pub struct ServeArgs {
    #[command(flatten)]
    models: ModelList,

    #[command(flatten)]
    network: NetworkFlags,

    #[command(flatten)]
    replies: ReplyFlags,

    #[command(flatten)]
    engine: EngineFlags,

    #[command(flatten)]
    sampling: SamplingFlags,

    #[command(flatten)]
    _needless: NeedlessFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Network")]
struct NetworkFlags {
    /// The address to listen on. One beyond loopback needs --api-key or --allow-keyless
    #[arg(long, default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,

    /// A key that requests must bear; repeatable. Each key has a prompt cache of its own
    #[arg(long, value_name = "KEY", env = "CHASKI_API_KEY", hide_env_values = true, value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    api_key: Vec<String>,

    /// A file of keys, one a line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,

    /// Listen beyond loopback without a key
    #[arg(long)]
    allow_keyless: bool,

    /// Another name to accept in the Host header, or '*'; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,

    /// A web origin whose pages may call, such as https://example.com, or '*'; repeatable
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',', alias = "cors-origins")]
    allow_origin: Vec<String>,

    /// How many requests may wait their turn before the next is refused [default: 256]
    #[arg(long, value_name = "N")]
    queue: Option<usize>,

    /// Leave out the chat page
    #[arg(long, alias = "no-ui")]
    no_webui: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Replies, where a request is silent")]
struct ReplyFlags {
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

/// llama-server's flags for what is always on here, or is tuned by itself. None changes a reply.
#[derive(Args)]
struct NeedlessFlags {
    #[arg(long, hide = true, action = ArgAction::Count)]
    #[arg(aliases = [
        "cb", "embedding", "embeddings", "rerank", "reranking", "metrics", "kv-unified", "kvu",
        "cache-prompt", "swa-full", "warmup", "no-warmup", "no-slots", "webui", "no-mmproj", "log-disable",
    ])]
    cont_batching: u8,

    #[arg(long, hide = true, allow_negative_numbers = true)]
    #[arg(aliases = ["threads-http", "threads-batch", "tb", "timeout", "to"])]
    cache_reuse: Vec<i64>,

    #[arg(long, hide = true, value_parser = ["auto", "deepseek"])]
    reasoning_format: Option<String>,
}

/// Under a name that starts with `llama-server`, the program serves, so that Tabby can start it.
pub fn as_llama_server(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<_> = words.into_iter().collect();
    let program = words.first().and_then(|path| Path::new(path).file_name());
    let only_version = words.get(1).is_some_and(|word| word == "--version");
    if program.is_some_and(|name| name.as_encoded_bytes().starts_with(b"llama-server")) && !only_version {
        words.insert(1, "serve".into());
    }
    words
}

impl NetworkFlags {
    fn access(&self) -> Result<Access> {
        let mut keys: Vec<_> = self.api_key.iter().map(|key| key.trim().to_owned()).collect();
        ensure!(!keys.iter().any(String::is_empty), "an API key may not be blank");
        if let Some(file) = &self.api_key_file {
            let text = input::read(Some(file))?;
            let mut lines = text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .peekable();
            ensure!(lines.peek().is_some(), "{} holds no keys", file.display());
            keys.extend(lines.map(str::to_owned));
        }
        let (hosts, origins) = (self.allow_host.clone(), self.allow_origin.clone());
        Ok(Access { keys, hosts, origins, keyless_network: self.allow_keyless })
    }
}

pub fn run(args: ServeArgs) -> Result<()> {
    let ServeArgs { models, network, replies, engine, sampling, .. } = args;
    let engine = EngineFlags { queue: network.queue, ..engine };
    sampling.apply(Sampling::default()).validate(usize::MAX)?;
    let defaults = Defaults {
        sampling: Some(Arc::new(move |settings| sampling.apply(settings))),
        max_tokens: replies.max_tokens.and_then(|count| count.0),
        template_variables: replies.chat_template_kwargs.unwrap_or_default(),
        reasoning: (replies.reasoning != "auto").then(|| replies.reasoning == "on"),
        reasoning_budget: replies.reasoning_budget.and_then(|count| count.0),
        context_shift: replies.context_shift,
        pooling: replies.pooling.map(Into::into),
    };
    let config = Config {
        access: network.access()?,
        defaults,
        residency: models.residency(),
        without_page: network.no_webui,
    };
    let address = (network.host.trim_matches(['[', ']']), network.port);
    let server = Server::bind(address, models.sources(&engine)?, config)
        .with_context(|| format!("cannot serve on {}:{}", network.host, network.port))?;
    terminal::note(format_args!("Serving on http://{}", server.address()));
    Ok(server.run()?)
}
