//! Prepares a template's source for the engine.

use std::collections::HashSet;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::seal::seal_delimiters;

/// The methods and filters whose first argument is looked for in a string.
const SEARCHES: &[&str] = &["split", "startswith", "endswith", "replace", "find", "rfind", "count"];

pub(super) struct Source {
    /// For text as it was written.
    pub plain: String,
    /// For sealed text: what the template searches for, such as `</think>`, is sealed to match.
    pub sealed: String,
    /// Its identifiers and strings.
    pub names: HashSet<String>,
}

impl Source {
    pub fn new(source: &str, syntax: SyntaxConfig) -> Result<Self, minijinja::Error> {
        // Python's Jinja reads every kind of line ending as "\n".
        let source = source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
        let (tokens, spans): (Vec<_>, Vec<_>) = tokenize(&source, false, syntax).collect::<Result<_, _>>()?;
        let mut result = Self { plain: String::new(), sealed: String::new(), names: HashSet::new() };
        let mut copied = 0;
        for (index, (token, span)) in tokens.iter().zip(spans).enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            let name = match token {
                Token::Ident(name) | Token::Str(name) => name,
                Token::String(name) => &**name,
                _ => continue,
            };
            result.names.insert(name.to_owned());
            let (start, end) = (span.start_offset as usize, span.end_offset as usize);
            let written = match (before, token) {
                // transformers' tag for marking replies, which only renders its body.
                ([.., Token::BlockStart], Token::Ident("generation")) => "with",
                ([.., Token::BlockStart], Token::Ident("endgeneration")) => "endwith",
                _ => &source[start..end],
            };
            let sealed = if is_searched_for(before, after) { &seal_delimiters(written) } else { written };
            result.plain.extend([&source[copied..start], written]);
            result.sealed.extend([&source[copied..start], sealed]);
            copied = end;
        }
        result.plain.push_str(&source[copied..]);
        result.sealed.push_str(&source[copied..]);
        Ok(result)
    }
}

fn is_searched_for(before: &[Token], after: &[Token]) -> bool {
    matches!(before, [.., Token::Ident(name), Token::ParenOpen] if SEARCHES.contains(name))
        || matches!(after, [Token::Ident("in"), ..] | [Token::Ident("not"), Token::Ident("in"), ..])
}
