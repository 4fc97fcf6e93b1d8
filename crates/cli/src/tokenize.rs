//! `chaski tokenize`: text to ids, which needs only a vocabulary.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use chaski::formats::{LocateOptions, ModelFiles, Need, locate_with};
use chaski::text::{Encode, Tokenizer};
use clap::Args;
use serde_json::{Value, json};

use crate::flags::ModelName;
use crate::input;
use crate::terminal::Downloads;

#[derive(Args)]
pub struct TokenizeArgs {
    #[command(flatten)]
    model: ModelName,

    /// The text [default: standard input]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Read the text from a file
    #[arg(short, long, conflicts_with = "prompt")]
    file: Option<PathBuf>,

    /// Add what the model wants around a text, such as BOS
    #[arg(long, visible_alias = "bos")]
    add_special: bool,

    /// Turn the spellings of control tokens into their ids
    #[arg(long)]
    parse_special: bool,

    /// Print each id with its text
    #[arg(long)]
    pieces: bool,
}

pub fn run(args: TokenizeArgs) -> Result<()> {
    let options = LocateOptions { need: Need::Vocabulary, ..LocateOptions::default() };
    let located = locate_with(args.model.get(), &options, &mut Downloads::default())?;
    let tokenizer = Tokenizer::load(&ModelFiles::open(located)?)?;
    let text = args.prompt.map_or_else(|| input::read_exactly(args.file.as_deref()), Ok)?;
    let ids = tokenizer
        .encode(&text, Encode { add_special: args.add_special, parse_special: args.parse_special })?;
    let with_piece = |&id: &u32| {
        let bytes = tokenizer.token_bytes(id);
        json!({"id": id, "piece": str::from_utf8(bytes).map_or_else(|_| Value::from(bytes), Value::from)})
    };
    let json = match args.pieces {
        true => ids.iter().map(with_piece).collect::<Value>().to_string(),
        false => serde_json::to_string(&ids)?,
    };
    Ok(writeln!(io::stdout(), "{json}")?)
}
