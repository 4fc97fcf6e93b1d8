//! Translates GBNF to Lark.
//!
//! GBNF reads characters, while llguidance first cuts text into lexemes, always the longest it can.
//! Long lexemes make masks fast, but can lose texts: after the lexeme `[a-z]+` no `"s"` could ever
//! follow. So [`lexemes`] picks the longest ones that provably lose nothing.

mod lexemes;
mod parse;

use std::collections::HashSet;
use std::fmt::Write;

use super::quote;
use crate::error::check_limit;
use crate::{Error, Grammar, Result, Tokenizer};

/// An index into a grammar's list of nodes.
type Id = usize;

#[derive(Clone)]
enum Node {
    /// One character, from these inclusive ranges or from outside them.
    Class {
        ranges: Vec<(char, char)>,
        negated: bool,
    },
    /// One token, as Lark writes it.
    Token(String),
    Sequence(Vec<Id>),
    Choice(Vec<Id>),
    Repeat {
        item: Id,
        min: u32,
        max: Option<u32>,
    },
}

impl Node {
    fn children(&self) -> &[Id] {
        match self {
            Self::Class { .. } | Self::Token(_) => &[],
            Self::Sequence(items) | Self::Choice(items) => items,
            Self::Repeat { item, .. } => std::slice::from_ref(item),
        }
    }
}

pub(super) fn to_lark(source: &str, tokenizer: &Tokenizer) -> Result<String> {
    let (mut nodes, root) = parse::parse(source, tokenizer)?;
    let parts = nodes.iter().filter(|node| matches!(node, Node::Choice(_) | Node::Repeat { .. })).count();
    check_limit("the number of rules, brackets and repeats in the grammar", parts, Grammar::MAX_LINES)?;
    if !can_end(&nodes, root) {
        return Err(Error::BadGrammar("the rule \"root\" never ends, so no text fits it".into()));
    }
    let is_lexeme = lexemes::choose(&mut nodes, root);
    let mut writer = Writer { nodes: &nodes, is_lexeme, named: Default::default(), pending: Vec::new() };
    let mut lark = format!("start: {}\n", writer.name(root, false));
    while let Some((id, terminal)) = writer.pending.pop() {
        writeln!(lark, "{}: {}", writer.name(id, terminal), writer.body(id, terminal))
            .expect("writing to a String cannot fail");
    }
    Ok(lark)
}

/// Whether a node has any text of finite length.
fn can_end(nodes: &[Node], root: Id) -> bool {
    let children_needed = |node: &Node| match node {
        Node::Class { .. } | Node::Token(_) | Node::Repeat { min: 0, .. } => 0,
        Node::Choice(_) | Node::Repeat { .. } => 1,
        Node::Sequence(items) => items.len() as isize,
    };
    let mut waits_for: Vec<_> = nodes.iter().map(children_needed).collect();
    let mut parents = vec![Vec::new(); nodes.len()];
    for (id, node) in nodes.iter().enumerate() {
        node.children().iter().for_each(|&child| parents[child].push(id));
    }
    let mut ending: Vec<_> = (0..nodes.len()).filter(|&id| waits_for[id] == 0).collect();
    while let Some(id) = ending.pop() {
        for &parent in &parents[id] {
            waits_for[parent] -= 1;
            ending.extend((waits_for[parent] == 0).then_some(parent));
        }
    }
    waits_for[root] <= 0
}

struct Writer<'a> {
    nodes: &'a [Node],
    is_lexeme: Vec<bool>,
    /// Nodes that have a name, as a terminal or as a rule, and those of them still to be written.
    named: HashSet<(Id, bool)>,
    pending: Vec<(Id, bool)>,
}

impl Writer<'_> {
    /// What stands for a node, inside a terminal or inside a rule.
    fn name(&mut self, id: Id, in_terminal: bool) -> String {
        let terminal = in_terminal || self.is_lexeme[id];
        if let Some(text) = self.literal(id).filter(|text| terminal || text.is_empty()) {
            return quote(&text);
        }
        if let Node::Class { .. } | Node::Token(_) = self.nodes[id] {
            return self.body(id, terminal);
        }
        if self.named.insert((id, terminal)) {
            self.pending.push((id, terminal));
        }
        if terminal { format!("T{id}") } else { format!("r{id}") }
    }

    fn literal(&self, id: Id) -> Option<String> {
        let character = |&id: &Id| match &self.nodes[id] {
            Node::Class { ranges, negated: false } => match ranges[..] {
                [(first, last)] if first == last => Some(first),
                _ => None,
            },
            _ => None,
        };
        match &self.nodes[id] {
            Node::Sequence(items) => items.iter().map(character).collect(),
            _ => character(&id).map(String::from),
        }
    }

    fn body(&mut self, id: Id, terminal: bool) -> String {
        let node = &self.nodes[id];
        let names: Vec<_> = node.children().iter().map(|&child| self.name(child, terminal)).collect();
        match node {
            Node::Class { ranges, negated } => {
                let range = |&(first, last): &(char, char)| {
                    format!("\\x{{{:X}}}-\\x{{{:X}}}", first as u32, last as u32)
                };
                format!(
                    "/[{}{}]/",
                    if *negated { "^" } else { "" },
                    ranges.iter().map(range).collect::<String>()
                )
            }
            Node::Token(token) => token.clone(),
            Node::Sequence(_) => names.join(" "),
            Node::Choice(_) => names.join(" | "),
            Node::Repeat { min, max: Some(max), .. } => format!("{}{{{min},{max}}}", names[0]),
            Node::Repeat { min, max: None, .. } => format!("{}{{{min},}}", names[0]),
        }
    }
}
