//! Shows a reply as it comes: the answer on standard output, and reasoning on standard error.

use std::io::{self, IsTerminal, Write};

use chaski::text::ReplyEvent;
use console::style;

use crate::terminal::printable;

pub struct Printer {
    shows_reasoning: bool,
    is_terminal: bool,
    /// Whether each stream's last line lacks its end.
    reasoning_is_open: bool,
    answer_is_open: bool,
}

impl Printer {
    pub fn new(shows_reasoning: bool) -> Self {
        Self {
            shows_reasoning,
            is_terminal: io::stdout().is_terminal(),
            reasoning_is_open: false,
            answer_is_open: false,
        }
    }

    pub fn print(&mut self, event: &ReplyEvent) -> io::Result<()> {
        match event {
            ReplyEvent::Reasoning(text) if self.shows_reasoning && !text.is_empty() => {
                let _ = write!(io::stderr(), "{}", style(printable(text)).dim().for_stderr());
                self.reasoning_is_open = true;
            }
            ReplyEvent::Text(text) if !text.is_empty() => {
                self.close_reasoning();
                let mut out = io::stdout().lock();
                out.write_all(if self.is_terminal { printable(text) } else { text.into() }.as_bytes())?;
                out.flush()?;
                self.answer_is_open = !text.ends_with('\n');
            }
            _ => {}
        }
        Ok(())
    }

    fn close_reasoning(&mut self) {
        if std::mem::take(&mut self.reasoning_is_open) {
            let _ = write!(io::stderr(), "\n\n");
        }
    }
}

impl Drop for Printer {
    fn drop(&mut self) {
        self.close_reasoning();
        if self.answer_is_open {
            let _ = writeln!(io::stdout());
        }
    }
}
