//! The chat: a line editor, a few commands, and Ctrl-C that stops only the reply.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::session::Session;
use crate::terminal::{note, report};

const HELP: &str = "/clear forgets the conversation, /exit or Ctrl-D leaves, and Ctrl-C stops a reply.\n\
                    End a line with \\ to go on in the next.";

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn converse(session: &mut Session<'_>, mut first: Option<String>, history: Option<&Path>) -> Result<()> {
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed)).context("cannot catch Ctrl-C")?;
    let is_typed = io::stdin().is_terminal();
    // Editing on the terminal itself leaves a redirected standard output with only the replies.
    let behavior = if is_typed { Behavior::PreferTerm } else { Behavior::Stdio };
    let mut editor = DefaultEditor::with_config(Config::builder().behavior(behavior).build())?;
    if let Some(path) = history.filter(|path| path.exists()) {
        editor.load_history(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    if is_typed {
        note(HELP);
    }
    loop {
        let Some(message) =
            first.take().map_or_else(|| read_message(&mut editor, is_typed), |first| Ok(Some(first)))?
        else {
            return Ok(());
        };
        editor.add_history_entry(&message)?;
        if let Some(path) = history {
            editor.append_history(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        INTERRUPTED.store(false, Ordering::Relaxed);
        match message.trim() {
            "" => {}
            "/exit" | "/quit" | "/bye" => return Ok(()),
            "/help" | "/?" => note(HELP),
            "/clear" => session.clear(),
            _ => match session.answer(&message, || INTERRUPTED.load(Ordering::Relaxed)) {
                // One refused message must not cost a person the conversation.
                Err(error) if is_typed && !error.is::<io::Error>() => report(&error),
                result => result?,
            },
        }
    }
}

/// One message, which may run over several lines, or `None` at the end of the input.
fn read_message(editor: &mut DefaultEditor, is_typed: bool) -> Result<Option<String>> {
    let mut message = String::new();
    loop {
        let prompt = match (is_typed, message.is_empty()) {
            (false, _) => "",
            (true, true) => "> ",
            (true, false) => ". ",
        };
        match editor.readline(prompt) {
            Ok(line) => match line.trim_start_matches('\u{feff}').strip_suffix('\\') {
                Some(start) => message.extend([start, "\n"]),
                None => return Ok(Some(message + line.trim_start_matches('\u{feff}'))),
            },
            Err(ReadlineError::Interrupted) => {
                note("/exit or Ctrl-D leaves");
                message.clear();
            }
            Err(ReadlineError::Eof) => return Ok(Some(message).filter(|message| !message.is_empty())),
            Err(error) => return Err(error).context("cannot read standard input"),
        }
    }
}
