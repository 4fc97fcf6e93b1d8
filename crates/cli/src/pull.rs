//! `chaski pull`: downloads a model, or its newest version.

use std::io::{self, Write};

use anyhow::Result;
use chaski::formats::{LocateOptions, locate_with};
use clap::Args;

use crate::flags::ModelName;
use crate::terminal::Downloads;

#[derive(Args)]
pub struct PullArgs {
    #[command(flatten)]
    model: ModelName,
}

pub fn run(args: PullArgs) -> Result<()> {
    let options = LocateOptions { refresh: true, ..LocateOptions::default() };
    let located = locate_with(args.model.get(), &options, &mut Downloads::default())?;
    Ok(writeln!(io::stdout(), "{}", located.path.display())?)
}
