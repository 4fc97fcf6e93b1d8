//! The flags of `chaski run`, and where its prompt comes from.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use chaski::Grammar;
use clap::{Args, ValueEnum};

use crate::flags::{Count, EngineFlags, SamplingFlags};
use crate::input;

#[derive(Args)]
#[command(override_usage = "chaski run [OPTIONS] <MODEL> [PROMPT]...")]
pub struct RunArgs {
    /// MODEL, then the prompt. Piped text goes before it. With neither, a chat starts
    #[arg(value_name = "MODEL", required_unless_present = "model")]
    words: Vec<String>,

    /// Another way to give MODEL
    #[arg(short, long, aliases = ["hf", "hf-repo"])]
    model: Option<String>,

    /// The whole prompt; standard input is left unread
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Put a file's text before the prompt, in place of piped text
    #[arg(short, long)]
    file: Option<PathBuf>,

    /// The system prompt
    #[arg(long, value_name = "TEXT", aliases = ["sys", "system"], allow_hyphen_values = true)]
    system_prompt: Option<String>,

    /// The same, from a file
    #[arg(long, value_name = "FILE", alias = "sysf", conflicts_with = "system_prompt")]
    system_prompt_file: Option<PathBuf>,

    /// Continue plain text, without the chat template
    #[arg(long, aliases = ["no-cnv", "no-conversation"], conflicts_with_all = ["system_prompt", "system_prompt_file"])]
    pub raw: bool,

    /// Chat, after answering the prompt if there is one; piped lines are turns
    #[arg(short, long, aliases = ["cnv", "conversation"])]
    pub interactive: bool,

    /// Keep the lines typed in a chat in this file, for the arrow keys
    #[arg(long, value_name = "FILE")]
    pub history: Option<PathBuf>,

    /// The most tokens in a reply; -1 is no limit
    #[arg(short, long, value_name = "N", aliases = ["predict", "max-tokens"])]
    pub n_predict: Option<Count>,

    /// End the reply before this text; repeatable
    #[arg(short = 'r', long, value_name = "TEXT", alias = "reverse-prompt", allow_hyphen_values = true)]
    pub stop: Vec<String>,

    /// Go on past the model's end token
    #[arg(long)]
    pub ignore_eos: bool,

    /// What becomes of a thinking model's reasoning
    #[arg(long, alias = "rea", value_name = "HOW", default_value = "show")]
    pub reasoning: Reasoning,

    /// Cut a prompt that is too long, keeping the system prompt and the end
    #[arg(long)]
    pub truncate: bool,

    /// Forget early tokens when a reply fills the context, instead of stopping
    #[arg(long)]
    pub context_shift: bool,

    /// Print no timings
    #[arg(short, long, alias = "no-perf")]
    pub quiet: bool,

    /// llama.cpp's flags for what is always so here
    #[arg(long = "single-turn", aliases = ["st", "no-display-prompt", "no-escape", "no-warmup", "simple-io"], hide = true)]
    _always_so: bool,

    #[command(flatten)]
    pub constraint: ConstraintFlags,

    #[command(flatten)]
    pub sampling: SamplingFlags,

    #[command(flatten)]
    pub engine: EngineFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Reasoning {
    /// Print it to standard error
    #[value(aliases = ["on", "auto"])]
    Show,
    /// Leave it out
    Hide,
    /// Ask the model not to reason, where its template allows
    Off,
}

impl RunArgs {
    pub fn model_and_words(&self) -> Result<(&str, &[String])> {
        match &self.model {
            Some(model) => Ok((model, &self.words)),
            None => {
                self.words.split_first().map(|(model, words)| (&model[..], words)).context("MODEL is missing")
            }
        }
    }

    pub fn system_prompt(&self) -> Result<Option<String>> {
        let from_file = self.system_prompt_file.as_deref().map(|file| input::read(Some(file))).transpose()?;
        Ok(from_file.map(|text| text.trim_end().to_owned()).or_else(|| self.system_prompt.clone()))
    }

    /// The file or the piped text, then what was typed. `None` asks for a chat.
    pub fn prompt(&self, words: &[String]) -> Result<Option<String>> {
        ensure!(
            words.is_empty() || self.prompt.is_none(),
            "the prompt is given both with -p and as \"{}\"",
            words.join(" ")
        );
        let typed = self.prompt.clone().or_else(|| (!words.is_empty()).then(|| words.join(" ")));
        let document = match &self.file {
            Some(file) => Some(input::read(Some(file))?),
            None if self.prompt.is_some() || self.interactive => None,
            None => input::read_piped()?,
        };
        // Blank space at the end is part of a text to continue, and an accident in a message.
        let document = document.map(|text| if self.raw { text } else { text.trim_end().to_owned() });
        Ok(match (document, typed) {
            (Some(document), Some(typed)) if !document.is_empty() => Some(format!("{document}\n\n{typed}")),
            (document, typed) => typed.or(document),
        })
    }
}

/// The form that replies must take.
#[derive(Args)]
#[command(next_help_heading = "Form of the reply")]
#[group(multiple = false)]
pub struct ConstraintFlags {
    /// A JSON object
    #[arg(long)]
    json: bool,

    /// JSON that fits this schema
    #[arg(short, long, value_name = "SCHEMA")]
    json_schema: Option<String>,

    /// The same, from a file
    #[arg(long, value_name = "FILE", alias = "jf")]
    json_schema_file: Option<PathBuf>,

    /// Text that matches this regular expression
    #[arg(long, allow_hyphen_values = true)]
    regex: Option<String>,

    /// Text that fits this GBNF or Lark grammar
    #[arg(long)]
    grammar: Option<String>,

    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    grammar_file: Option<PathBuf>,
}

impl ConstraintFlags {
    pub fn grammar(&self) -> Result<Option<Grammar>> {
        let either = |text: &Option<String>, file: &Option<PathBuf>| match file {
            Some(file) => input::read(Some(file)).map(Some),
            None => Ok(text.clone()),
        };
        if let Some(schema) = either(&self.json_schema, &self.json_schema_file)? {
            return Ok(Some(Grammar::JsonSchema(
                serde_json::from_str(&schema).context("the schema is not JSON")?,
            )));
        }
        if let Some(grammar) = either(&self.grammar, &self.grammar_file)? {
            let is_name = |name: &str| name.trim().chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
            let is_gbnf_rule = |line: &str| line.split_once("::=").is_some_and(|(name, _)| is_name(name));
            return Ok(Some(if grammar.lines().any(is_gbnf_rule) {
                Grammar::Gbnf(grammar)
            } else {
                Grammar::Lark(grammar)
            }));
        }
        Ok(self.regex.clone().map(Grammar::Regex).or(self.json.then_some(Grammar::Json)))
    }
}
