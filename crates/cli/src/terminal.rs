//! What goes to standard error: notes, errors, logs and progress.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use chaski::formats::Progress;
use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Writes a quiet line to standard error, which may be closed.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", style(printable(&text.to_string())).dim().for_stderr());
}

/// Writes an error and its causes as one line.
pub fn report(error: &anyhow::Error) {
    let label = style("error:").red().bold().for_stderr();
    let _ = writeln!(io::stderr(), "{label} {}", printable(&format!("{error:#}")));
}

/// Drops the control characters with which a model or a file could give a terminal orders.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_order = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
    if text.contains(is_order) { text.replace(is_order, "").into() } else { text.into() }
}

/// Sends the libraries' logs to standard error: warnings, unless more or less is asked for.
pub fn start_logging(verbose: bool) {
    let level = if verbose { LevelFilter::DEBUG } else { LevelFilter::WARN };
    let asked = std::env::var("CHASKI_LOG").ok().filter(|value| !value.is_empty());
    let targets = asked.and_then(|value| {
        value.parse().inspect_err(|error| note(format_args!("CHASKI_LOG is not understood: {error}"))).ok()
    });
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).without_time();
    (tracing_subscriber::registry().with(format.log_internal_errors(false)))
        .with(targets.unwrap_or_else(|| Targets::new().with_default(level)))
        .init();
}

/// A progress bar that shows only on a terminal, and clears itself when dropped.
pub fn progress_bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    ProgressBar::new(length).with_style(style.progress_chars("=> "))
}

/// Shows downloads.
#[derive(Default)]
pub struct Downloads(Option<ProgressBar>);

impl Progress for Downloads {
    fn start(&mut self, file: &str, total: u64) {
        let bar = progress_bar(total, "{msg} [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta}");
        if bar.is_hidden() {
            note(format_args!("downloading {file} ({})", indicatif::HumanBytes(total)));
        }
        self.0 = Some(bar.with_message(printable(file).into_owned()));
    }

    fn advance(&mut self, done: u64) {
        self.0.iter().for_each(|bar| bar.set_position(done));
    }

    fn finish(&mut self) {
        self.0 = None;
    }

    fn note(&mut self, message: &str) {
        match &self.0 {
            Some(bar) => bar.suspend(|| note(message)),
            None => note(message),
        }
    }
}
