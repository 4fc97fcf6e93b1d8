//! Guesses the text that a grammar leaves no choice in.
//!
//! Tokens that are forced outright after a written one are simply written. These follow a guess, or
//! end a forced text, where the model may prefer a token that reaches past it.

use super::{Draft, Drafter, Guess};

/// The chance that the model keeps to the usual last token of a forced text.
const USUAL_ENDING: f32 = 0.9;

pub(super) struct Forced;

impl Drafter for Forced {
    fn guess(&mut self, draft: &mut Draft<'_>) -> Option<Guess> {
        let grammar = draft.grammar.as_mut()?;
        let certain = grammar.forced().first().map(|&token| Guess { token, confidence: 1.0 });
        certain.or_else(|| grammar.draft().first().map(|&token| Guess { token, confidence: USUAL_ENDING }))
    }
}
