//! Chooses the parts of a grammar that become lexemes.
//!
//! Every part without recursion starts as one. A lexeme is harmful if it can read on where another
//! (or itself) has ended and the grammar wants that next character. Harmful lexemes are split until
//! none is left; single characters never are. Every estimate errs towards splitting.

use std::collections::HashSet;

use super::{Id, Node};

/// The steps that the search may take before it settles for single characters.
const BUDGET: usize = 20_000_000;
/// What a step costs if it takes memory.
const STORED: usize = 10;

/// A set of ASCII characters, in which NUL also stands for every other character.
type Characters = u128;

/// Whether each node is a lexeme, wherever a rule uses it. May regroup the nodes.
pub(super) fn choose(nodes: &mut Vec<Node>, root: Id) -> Vec<bool> {
    let mut seen = vec![None; nodes.len()];
    is_regular(nodes, root, &mut seen);
    let is_lexeme = seen.into_iter().map(|regular| regular == Some(true)).collect();
    let mut search = Search { nodes, is_lexeme, budget: BUDGET };
    search.group_runs();
    if search.split_harmful(root).is_none() {
        return search.nodes.iter().map(|node| matches!(node, Node::Class { .. })).collect();
    }
    search.is_lexeme
}

fn is_regular(nodes: &[Node], id: Id, seen: &mut [Option<bool>]) -> bool {
    if let Some(regular) = seen[id] {
        return regular;
    }
    // A node that is met again before it has its answer is recursive.
    seen[id] = Some(false);
    let mut regular = !matches!(nodes[id], Node::Token(_));
    for &child in nodes[id].children() {
        regular &= is_regular(nodes, child, seen);
    }
    *seen[id].insert(regular)
}

fn characters(ranges: &[(char, char)], negated: bool) -> Characters {
    let listed = |c: char| ranges.iter().any(|&(first, last)| (first..=last).contains(&c));
    let ascii = (0..128u8).filter(|&c| listed(c.into()) != negated).fold(0, |set, c| set | 1 << c);
    ascii | Characters::from(negated || ranges.iter().any(|(_, last)| !last.is_ascii()))
}

/// How the texts of a node can start.
#[derive(Clone, Copy, Default, PartialEq)]
struct Start {
    first: Characters,
    empty: bool,
}

/// A state of the automaton that holds every lexeme.
enum State {
    Read(Characters, usize),
    Fork(Vec<usize>),
    End,
}

struct Search<'a> {
    nodes: &'a mut Vec<Node>,
    is_lexeme: Vec<bool>,
    budget: usize,
}

impl Search<'_> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(steps)?;
        Some(())
    }

    fn add_lexeme(&mut self, items: &[Id]) -> Id {
        if let [only] = items {
            return *only;
        }
        self.nodes.push(Node::Sequence(items.to_vec()));
        self.is_lexeme.push(true);
        self.nodes.len() - 1
    }

    /// Joins the neighbouring lexemes of each sequence that is not one itself.
    fn group_runs(&mut self) {
        for id in 0..self.nodes.len() {
            if let (Node::Sequence(items), false) = (self.nodes[id].clone(), self.is_lexeme[id]) {
                let runs: Vec<_> = items.chunk_by(|&a, &b| self.is_lexeme[a] && self.is_lexeme[b]).collect();
                self.nodes[id] = Node::Sequence(runs.into_iter().map(|run| self.add_lexeme(run)).collect());
            }
        }
    }

    fn split_harmful(&mut self, root: Id) -> Option<()> {
        while !self.is_lexeme[root] {
            let harmful = self.harmful(root)?;
            if harmful.is_empty() {
                break;
            }
            for id in harmful {
                self.is_lexeme[id] = false;
                // Often only the tail is at fault, as with the spaces after a quoted string.
                if let Node::Sequence(items) = self.nodes[id].clone()
                    && let [head @ .., _, tail] = &items[..]
                    && !matches!(self.nodes[*tail], Node::Class { .. })
                {
                    self.nodes[id] = Node::Sequence(vec![self.add_lexeme(&items[..=head.len()]), *tail]);
                }
            }
        }
        Some(())
    }

    fn harmful(&mut self, root: Id) -> Option<Vec<Id>> {
        let starts = self.starts()?;
        let follows = self.follows(root, &starts)?;
        let mut states = vec![State::End];
        let mut lexemes = Vec::new();
        for (id, follow) in follows.into_iter().enumerate() {
            if let (true, Some(follow)) = (self.is_lexeme[id], follow) {
                lexemes.push((id, follow, self.build(id, 0, &mut states)?));
            }
        }
        let mut harmful = Vec::new();
        for &(long, _, long_state) in &lexemes {
            if matches!(self.nodes[long], Node::Class { .. }) {
                continue;
            }
            self.spend(lexemes.len())?;
            for &(short, follow, short_state) in &lexemes {
                if starts[short].first & starts[long].first != 0
                    && self.reads_on(&states, short_state, long_state, follow)?
                {
                    harmful.push(long);
                    break;
                }
            }
        }
        Some(harmful)
    }

    fn starts(&mut self) -> Option<Vec<Start>> {
        let start = |node: &Node| match node {
            Node::Class { ranges, negated } => Start { first: characters(ranges, *negated), empty: false },
            // A token may be one of text.
            Node::Token(_) => Start { first: Characters::MAX, empty: false },
            _ => Start::default(),
        };
        self.spend(self.nodes.len() * STORED)?;
        let mut starts: Vec<_> = self.nodes.iter().map(start).collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            self.spend(self.nodes.len())?;
            for (id, node) in self.nodes.iter().enumerate().rev() {
                let children = node.children().iter().map(|&child| starts[child]);
                let start = match node {
                    Node::Class { .. } | Node::Token(_) => continue,
                    Node::Sequence(_) => {
                        children.fold(Start { first: 0, empty: true }, |a, b| match a.empty {
                            true => Start { first: a.first | b.first, empty: b.empty },
                            false => a,
                        })
                    }
                    _ => children.fold(
                        Start { first: 0, empty: matches!(node, Node::Repeat { min: 0, .. }) },
                        |a, b| Start { first: a.first | b.first, empty: a.empty || b.empty },
                    ),
                };
                changed |= std::mem::replace(&mut starts[id], start) != start;
            }
        }
        Some(starts)
    }

    /// The characters that can come after each node that a rule uses.
    fn follows(&mut self, root: Id, starts: &[Start]) -> Option<Vec<Option<Characters>>> {
        let mut follows = vec![None; self.nodes.len()];
        let mut pending = vec![(root, 0)];
        while let Some((id, more)) = pending.pop() {
            self.spend(1)?;
            let mut follow = follows[id].unwrap_or(0) | more;
            if follows[id].replace(follow) == Some(follow) || self.is_lexeme[id] {
                continue;
            }
            for &child in self.nodes[id].children().iter().rev() {
                let Start { first, empty } = starts[child];
                match self.nodes[id] {
                    Node::Repeat { max, .. } if max != Some(1) => pending.push((child, follow | first)),
                    _ => pending.push((child, follow)),
                }
                if let Node::Sequence(_) = self.nodes[id] {
                    follow = if empty { follow | first } else { first };
                }
            }
        }
        Some(follows)
    }

    /// Adds states that read a node and go on to `next`, with any count above one as a loop.
    fn build(&mut self, id: Id, next: usize, states: &mut Vec<State>) -> Option<usize> {
        self.spend(STORED)?;
        let state = match self.nodes[id].clone() {
            Node::Class { ranges, negated } => State::Read(characters(&ranges, negated), next),
            Node::Token(_) => unreachable!("a lexeme holds no tokens"),
            Node::Sequence(items) => {
                return items.iter().rev().try_fold(next, |next, &item| self.build(item, next, states));
            }
            Node::Choice(items) => {
                State::Fork(items.iter().map(|&item| self.build(item, next, states)).collect::<Option<_>>()?)
            }
            Node::Repeat { item, min, max } => {
                let after = states.len();
                states.push(State::End);
                let again = self.build(item, after, states)?;
                states[after] = State::Fork(if max == Some(1) { vec![next] } else { vec![next, again] });
                State::Fork(if min == 0 { vec![next, again] } else { vec![again] })
            }
        };
        states.push(state);
        Some(states.len() - 1)
    }

    /// Whether some text takes `short` to its end, and `long` to where it reads one of `follow`.
    fn reads_on(&mut self, states: &[State], short: usize, long: usize, follow: Characters) -> Option<bool> {
        let mut seen = HashSet::new();
        let mut pending = vec![(short, long, false)];
        while let Some(pair @ (short, long, started)) = pending.pop() {
            self.spend(STORED)?;
            if !seen.insert(pair) {
                continue;
            }
            match (&states[short], &states[long]) {
                (State::Fork(ways), _) => pending.extend(ways.iter().map(|&way| (way, long, started))),
                (_, State::Fork(ways)) => pending.extend(ways.iter().map(|&way| (short, way, started))),
                (State::Read(a, short), State::Read(b, long)) if a & b != 0 => {
                    pending.push((*short, *long, true))
                }
                (State::End, State::Read(next, _)) if started && next & follow != 0 => return Some(true),
                _ => {}
            }
        }
        Some(false)
    }
}
