//! Adds LoRAs to a model's own weights.

use std::collections::{BTreeMap, HashSet};

use chaski_formats::Tensor;
use chaski_program::{Adapter, Factor, LowRank, Op, Origin, Program, Value};

use super::attach::matrices;
use crate::source::Weights;
use crate::{Error, Result};

const TABLE: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";

/// What one adapter adds to some rows of a tensor.
struct Term {
    origin: Origin,
    /// A column for each of those rows.
    along: Factor,
    /// Rows as long as the tensor's, with all the scales in them.
    across: Vec<Vec<f32>>,
}

impl Term {
    fn new(origin: Origin, low_rank: &LowRank, scale: f32) -> Self {
        let LowRank { down, up, multiplier } = low_rank;
        let (along, across) = if origin.transposed { (down, up) } else { (up, down) };
        let row = |k| (0..across.width()).map(|column| scale * multiplier * across.at(k, column)).collect();
        Self { origin, along: along.clone(), across: (0..low_rank.rank()).map(row).collect() }
    }

    fn add_to(&self, row: usize, weights: &mut [f32]) {
        let index = match self.origin.order {
            Some(_) => self.origin.rows().position(|own| own == row),
            None => self.origin.range.contains(&row).then(|| row - self.origin.range.start),
        };
        let Some(index) = index else { return };
        for (k, across) in self.across.iter().enumerate() {
            let factor = self.along.at(k, index);
            weights.iter_mut().zip(across).for_each(|(weight, term)| *weight += factor * term);
        }
    }
}

/// `program` is the one that `weights` make. Each row changes as it is read. Gives back the tensors
/// that it replaced.
pub(crate) fn merge(
    weights: &mut Weights,
    program: &Program,
    adapters: &[(Adapter, f32)],
) -> Result<Vec<Tensor>> {
    let (mut terms, mut seen) = (BTreeMap::<_, Vec<Term>>::new(), HashSet::new());
    for pass in &program.passes {
        // An encoder and a decoder share their table.
        for (index, node) in pass.nodes.iter().enumerate().filter(|(_, node)| seen.insert(&node.name)) {
            let projections = node.op.projections();
            for (place, matrix) in matrices(node).into_iter().enumerate() {
                let origin = program.origins[matrix.0].first().cloned().unwrap_or_else(|| Origin {
                    transposed: matches!(node.op, Op::Embed { .. }),
                    ..Origin::whole(&format!("{}.weight", node.name), program.matrices[matrix.0].shape())
                });
                let stored_scale = projections.get(place).map_or(1.0, |projection| projection.scale);
                for (adapter, scale) in adapters {
                    let Some(low_rank) = adapter.low_rank(pass.role, Value(index), place) else { continue };
                    let term = Term::new(origin.clone(), low_rank, scale / stored_scale);
                    terms.entry(origin.tensor.clone()).or_default().push(term);
                }
            }
        }
    }
    let scores_tokens = program.main().nodes.iter().any(|node| node.name == "output");
    let unties = scores_tokens && (terms.contains_key(TABLE) || terms.contains_key(OUTPUT));
    if let Some(table) = weights.get(TABLE).filter(|_| unties && weights.get(OUTPUT).is_none()) {
        weights.insert(OUTPUT, table.clone());
    }
    let mut replaced = Vec::new();
    for (name, terms) in terms {
        let tensor = weights.get(&name).ok_or_else(|| Error::tensor(&name, "is missing"))?;
        let merged =
            tensor.edited(move |row, weights| terms.iter().for_each(|term| term.add_to(row, weights)));
        replaced.push(tensor.renamed(&name));
        weights.insert(&name, merged);
    }
    Ok(replaced)
}
