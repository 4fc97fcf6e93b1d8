//! The `chaski` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    chaski_cli::main(std::env::args_os()).into()
}
