//! `chaski completions`: prints a script that completes commands and flags.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell to write it for
    shell: Shell,
}

pub fn run(args: CompletionsArgs, mut command: Command) -> Result<()> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "chaski", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
