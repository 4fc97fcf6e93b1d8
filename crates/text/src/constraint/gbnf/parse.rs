//! Reads GBNF into a list of nodes. A rule is a [`Node::Choice`] that its uses point at.

use std::collections::HashMap;

use super::{Id, Node};
use crate::{Error, Result, Tokenizer};

const MAX_NESTING: usize = 200;
const MAX_REPEAT: u32 = 1_000_000;

/// The nodes, and the rule "root" among them.
pub(super) fn parse(source: &str, tokenizer: &Tokenizer) -> Result<(Vec<Node>, Id)> {
    let mut parser = Parser { rest: source, tokenizer, nodes: Vec::new(), rules: HashMap::new(), rule: "" };
    let root = parser.rule_id("root");
    parser.rules().map_err(|cause| {
        let line = 1 + source[..source.len() - parser.rest.len()].matches('\n').count();
        let rule =
            if parser.rule.is_empty() { String::new() } else { format!(", in the rule \"{}\"", parser.rule) };
        Error::BadGrammar(format!("{cause} (line {line}{rule})"))
    })?;
    let undefined = parser.rules.iter().filter(|&(_, &id)| parser.nodes[id].children().is_empty());
    match undefined.min_by_key(|&(_, id)| id) {
        Some((name, _)) => Err(Error::BadGrammar(format!("the rule \"{name}\" is not defined"))),
        None => Ok((parser.nodes, root)),
    }
}

type Step<T> = Result<T, String>;

struct Parser<'a> {
    rest: &'a str,
    tokenizer: &'a Tokenizer,
    nodes: Vec<Node>,
    rules: HashMap<&'a str, Id>,
    /// The rule that is being read.
    rule: &'a str,
}

impl<'a> Parser<'a> {
    fn rules(&mut self) -> Step<()> {
        while !skip_space(self.rest).is_empty() {
            self.rest = skip_space(self.rest);
            (self.rule, self.rest) = split_name(self.rest);
            if self.rule.is_empty() {
                return Err(self.expected("the name of a rule"));
            }
            self.expect("::=")?;
            let id = self.rule_id(self.rule);
            self.nodes[id] = self.choice(0)?;
        }
        Ok(())
    }

    fn choice(&mut self, depth: usize) -> Step<Node> {
        if depth > MAX_NESTING {
            return Err(format!("brackets are nested more than {MAX_NESTING} deep"));
        }
        let mut options = Vec::new();
        while options.is_empty() || self.eat("|") {
            let mut items = Vec::new();
            while let Some(item) = self.atom(depth)? {
                items.push(self.repeats(item)?);
            }
            options.push(self.sequence(items));
        }
        Ok(Node::Choice(options))
    }

    fn atom(&mut self, depth: usize) -> Step<Option<Id>> {
        self.rest = skip_space(self.rest);
        let node = if self.eat("\"") {
            return self.literal().map(Some);
        } else if self.eat("[") {
            self.class()?
        } else if self.eat(".") {
            Node::Class { ranges: vec![('\0', char::MAX)], negated: false }
        } else if self.eat("(") {
            let group = self.choice(depth + 1)?;
            self.expect(")")?;
            group
        } else if self.eat("!<") {
            Node::Token(format!("<[^{}]>", self.token()?))
        } else if self.eat("<") {
            Node::Token(format!("<[{}]>", self.token()?))
        } else {
            let (name, rest) = split_name(self.rest);
            if name.is_empty() || skip_space(rest).starts_with("::=") {
                return Ok(None);
            }
            self.rest = rest;
            return Ok(Some(self.rule_id(name)));
        };
        Ok(Some(self.add(node)))
    }

    fn repeats(&mut self, mut item: Id) -> Step<Id> {
        loop {
            let (min, max) = if self.eat("*") {
                (0, None)
            } else if self.eat("+") {
                (1, None)
            } else if self.eat("?") {
                (0, Some(1))
            } else if self.eat("{") {
                self.counts()?
            } else {
                return Ok(item);
            };
            item = self.add(if max == Some(0) {
                Node::Sequence(Vec::new())
            } else {
                Node::Repeat { item, min, max }
            });
        }
    }

    fn counts(&mut self) -> Step<(u32, Option<u32>)> {
        let min = self.count()?;
        let max =
            if self.eat(",") { self.count()? } else { Some(min.ok_or_else(|| self.expected("a count"))?) };
        self.expect("}")?;
        match (min.unwrap_or(0), max) {
            (min, Some(max)) if min > max => Err(format!("the counts {{{min},{max}}} are out of order")),
            counts => Ok(counts),
        }
    }

    fn count(&mut self) -> Step<Option<u32>> {
        let digits;
        (digits, self.rest) = split_name(skip_space(self.rest));
        match digits.parse() {
            _ if digits.is_empty() => Ok(None),
            Ok(count @ ..=MAX_REPEAT) => Ok(Some(count)),
            _ => Err(format!("{digits} is not a count up to {MAX_REPEAT}")),
        }
    }

    fn literal(&mut self) -> Step<Id> {
        let mut items = Vec::new();
        while !self.eat_here("\"") {
            let c = self.character("a closing quote")?;
            items.push(self.add(Node::Class { ranges: vec![(c, c)], negated: false }));
        }
        Ok(self.sequence(items))
    }

    fn class(&mut self) -> Step<Node> {
        let (negated, mut ranges) = (self.eat_here("^"), Vec::new());
        while !self.eat_here("]") {
            let first = self.character("\"]\"")?;
            let is_range = !self.rest.starts_with("-]") && self.eat_here("-");
            let last = if is_range { self.character("\"]\"")? } else { first };
            if first > last {
                return Err(format!("the range {first:?} to {last:?} is out of order"));
            }
            ranges.push((first, last));
        }
        if ranges.is_empty() {
            return Ok(Node::Class { ranges: vec![('\0', char::MAX)], negated: !negated });
        }
        Ok(Node::Class { ranges, negated })
    }

    /// One character of a literal or a class, which `closer` has yet to end.
    fn character(&mut self, closer: &str) -> Step<char> {
        let escaped = self.eat_here("\\");
        let c = self.rest.chars().next().ok_or_else(|| self.expected(closer))?;
        self.rest = &self.rest[c.len_utf8()..];
        let digits = match c {
            _ if !escaped || c.is_ascii_punctuation() => return Ok(c),
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return Err(format!("\\{c} is not an escape")),
        };
        let code = self.rest.get(..digits).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let c = code.and_then(char::from_u32).ok_or_else(|| self.expected("a character's code"))?;
        self.rest = &self.rest[digits..];
        Ok(c)
    }

    /// The id in `<[12]>` or of `<think>`, after the first bracket.
    fn token(&mut self) -> Step<u32> {
        let inside;
        (inside, self.rest) = self.rest.split_once('>').ok_or_else(|| self.expected("\">\""))?;
        let number = inside.strip_prefix('[').and_then(|number| number.strip_suffix(']')?.parse().ok());
        (number.or_else(|| self.tokenizer.token_id(&format!("<{inside}>"))))
            .filter(|&id| (id as usize) < self.tokenizer.vocab_size())
            .ok_or_else(|| format!("<{inside:.80}> is not a token of this model"))
    }

    fn sequence(&mut self, items: Vec<Id>) -> Id {
        if let [only] = items[..] { only } else { self.add(Node::Sequence(items)) }
    }

    fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn rule_id(&mut self, name: &'a str) -> Id {
        *self.rules.entry(name).or_insert_with(|| {
            self.nodes.push(Node::Choice(Vec::new()));
            self.nodes.len() - 1
        })
    }

    fn eat_here(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest = skip_space(self.rest);
        self.eat_here(text)
    }

    fn expect(&mut self, text: &str) -> Step<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("{text:?}"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.lines().next() {
            Some(line) => format!("expected {what} at `{line:.20}`"),
            None => format!("expected {what} before the end"),
        }
    }
}

fn skip_space(mut text: &str) -> &str {
    while let Some(comment) = text.trim_start().strip_prefix('#') {
        text = comment.trim_start_matches(|c| c != '\n' && c != '\r');
    }
    text.trim_start()
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').unwrap_or(text.len()),
    )
}
