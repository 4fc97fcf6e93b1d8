//! What the backward pass must know of a pass: who reads what, what learns, and what to keep.

use std::collections::HashMap;

use chaski_models::Description;
use chaski_program::{Node, Op, Program, Role, Rows, Vector};

use crate::error::require;
use crate::{Error, Result};

/// Which values outlive their last reader in the forward pass. The backward pass computes the
/// others again when it needs them, to the same bits.
#[derive(Clone, Copy)]
pub(crate) enum Keep {
    /// There will be no backward pass.
    Nothing,
    /// Those that a later layer reads.
    BetweenLayers,
    /// All that it needs, but for norms and activations.
    Costly,
}

/// How one node takes part in training.
#[derive(Clone, Default)]
pub(crate) struct Link {
    /// What it reads. Attention reads its query, and then the keys and values that were stored.
    pub inputs: Vec<usize>,
    /// The last node that reads it; none if the logits do not depend on it.
    pub last_reader: Option<usize>,
    /// Whether a parameter's gradient passes through it.
    pub learns: bool,
    /// Whether its gradient needs its inputs.
    pub rereads: bool,
    kept: [bool; 3],
}

impl Link {
    pub fn is_kept(&self, keep: Keep) -> bool {
        self.kept[keep as usize]
    }
}

pub(crate) struct Graph {
    /// Its vectors follow the parameters as they change.
    pub program: Program,
    pub links: Vec<Link>,
    pub logits: usize,
}

/// Refuses a program that cannot learn to predict the next token.
pub fn check_trainable(program: &Program, description: &Description) -> Result<()> {
    let pass = program.main();
    for node in &pass.nodes {
        let what = match &node.op {
            Op::Attention { attention, .. } if attention.cross => "cross-attention",
            Op::Attention { .. } if !pass.causal => "bidirectional attention",
            _ => continue,
        };
        return Err(Error::NoGradient { node: node.name.clone(), what });
    }
    require!(description.labels.is_empty(), "this model cannot be trained, as it is a classifier");
    require!(pass.logits.is_some(), "this model cannot be trained, as it does not predict text");
    Ok(())
}

/// The vectors of an op that have a gradient.
pub(crate) fn vectors_of(op: &mut Op) -> Vec<&mut Vector> {
    match op {
        Op::Norm { norm, .. } => norm.weight.iter_mut().chain(&mut norm.bias).collect(),
        Op::Linear { projection, .. } => projection.bias.iter_mut().collect(),
        Op::HeadLinear { heads, .. } => heads.iter_mut().flat_map(|head| &mut head.bias).collect(),
        Op::Attention { attention, .. } => attention.sinks.iter_mut().collect(),
        Op::Scale { factors, .. } => vec![factors],
        Op::Convolve { convolution, .. } => vec![&mut convolution.taps],
        Op::Experts { experts, .. } => {
            let biases =
                experts.experts.iter_mut().flat_map(|e| [&mut e.gate.bias, &mut e.up.bias, &mut e.down.bias]);
            biases.flatten().chain([&mut experts.routing.factors]).collect()
        }
        _ => vec![],
    }
}

/// The nodes of the main pass.
pub(crate) fn nodes_mut(program: &mut Program) -> &mut [Node] {
    let main = program.passes.iter_mut().find(|pass| pass.role == Role::Main);
    &mut main.expect("the builder requires a main pass").nodes
}

impl Graph {
    /// `trained` says which nodes have parameters of their own.
    pub fn new(program: Program, trained: &[bool]) -> Self {
        let pass = program.main();
        let (nodes, logits) = (&pass.nodes, pass.logits.expect("a checked program").0);
        let (mut links, mut stored) = (Vec::<Link>::new(), HashMap::new());
        for (node, &trained) in nodes.iter().zip(trained) {
            let mut inputs: Vec<_> = node.op.inputs().iter().map(|value| value.0).collect();
            let rereads = match &node.op {
                Op::StoreKv { slot, .. } => {
                    stored.insert((slot.group, slot.layer), inputs.clone());
                    false
                }
                Op::Attention { slot, .. } => {
                    inputs.extend(&stored[&(slot.group, slot.layer)]);
                    true
                }
                Op::Linear { .. } | Op::HeadLinear { .. } | Op::Scale { .. } | Op::Convolve { .. } => trained,
                Op::Norm { .. } | Op::Activate { .. } | Op::Experts { .. } | Op::DeltaRule(_) => true,
                Op::Embed { .. }
                | Op::Rope { .. }
                | Op::Add { .. }
                | Op::Join { .. }
                | Op::Select { .. }
                | Op::Import { .. } => false,
            };
            let learns = trained || inputs.iter().any(|&input| links[input].learns);
            links.push(Link { inputs, learns, rereads: rereads && learns, ..Link::default() });
        }

        links[logits].last_reader = Some(nodes.len());
        let mut layer_end = nodes.len();
        for index in (0..nodes.len()).rev() {
            if nodes[index].name.ends_with(".l_out") {
                layer_end = index;
            }
            let Some(last_reader) = links[index].last_reader else { continue };
            links[index].kept[Keep::BetweenLayers as usize] |= last_reader > layer_end;
            // A cheap op that learns keeps its own inputs, from which it can be made again.
            if links[index].rereads && matches!(nodes[index].op, Op::Norm { .. } | Op::Activate { .. }) {
                links[index].kept[Keep::Costly as usize] = links[index].is_kept(Keep::Nothing);
            }
            let Link { inputs, rereads, .. } = links[index].clone();
            for input in inputs {
                links[input].last_reader.get_or_insert(index);
                links[input].kept[Keep::Costly as usize] |= rereads;
                // Logits are made a few rows at a time, so what they start from is read many times.
                if (nodes[index].shape.rows == Rows::Logits) != (nodes[input].shape.rows == Rows::Logits) {
                    links[input].kept = [true; 3];
                }
            }
        }
        Self { program, links, logits }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.program.main().nodes
    }

    /// The nodes that the logits depend on: those with a row for each logit, or else the others.
    pub fn part(&self, of_logits: bool) -> Vec<usize> {
        let is_in = |&index: &usize| {
            self.links[index].last_reader.is_some()
                && (self.nodes()[index].shape.rows == Rows::Logits) == of_logits
        };
        (0..self.links.len()).filter(is_in).collect()
    }

    /// The bytes that each token keeps.
    pub fn kept_bytes(&self, keep: Keep) -> usize {
        let kept = self.part(false).into_iter().filter(|&index| self.links[index].is_kept(keep));
        kept.map(|index| self.nodes()[index].shape.width * size_of::<f32>()).sum()
    }
}
