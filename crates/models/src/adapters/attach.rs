//! Finds each of a LoRA's pairs its matrices in a program.
//!
//! Files differ in what they fuse and stack, so a matrix goes by several names, each with the rows
//! that it has under that name.

use std::collections::BTreeMap;

use chaski_program::{Adapter, Factor, LowRank, MatrixId, Node, Op, Origin, Pass, Program, Role, Value};

use super::{Lora, LoraPair, check_finite};
use crate::{Error, Result};

impl Lora {
    /// Its changes to a program's nodes. Every pair must find a place that it fits.
    pub fn attach(&self, program: &Program) -> Result<Adapter> {
        let mut adapter = Adapter::default();
        let mut unused: BTreeMap<_, _> =
            self.pairs.iter().map(|(name, pair)| (name.as_str(), pair)).collect();
        for pass in program.passes.iter().filter(|pass| pass.role != Role::Head) {
            for (index, node) in pass.nodes.iter().enumerate() {
                // A stack is decoded once for all of a node's matrices.
                let mut decoded = BTreeMap::new();
                for (place, matrix) in matrices(node).into_iter().enumerate() {
                    let find = |origin: Origin| Some((self.pairs.get_key_value(&*origin.tensor)?, origin));
                    let found = names_of(program, pass, node, (place, matrix)).into_iter().find_map(find);
                    let Some(((name, pair), origin)) = found else { continue };
                    if !decoded.contains_key(name) {
                        decoded.insert(name, Decoded::new(name, pair)?);
                    }
                    let low_ranks = &mut adapter.change_mut(pass.role, Value(index)).low_ranks;
                    low_ranks.resize(place, None);
                    low_ranks.push(Some(decoded[name].part(&origin, matches!(node.op, Op::Embed { .. }))?));
                    unused.remove(name.as_str());
                }
            }
        }
        let Some((name, LoraPair { a, b, .. })) = unused.pop_first() else { return Ok(adapter) };
        let problem = format!(
            "is none of the model's matrices, but the adapter has {:?} and {:?} for it",
            a.shape(),
            b.shape()
        );
        Err(Error::tensor(name, problem))
    }
}

/// A node's matrices, in the order of [`Change::low_ranks`](chaski_program::Change::low_ranks).
pub(super) fn matrices(node: &Node) -> Vec<MatrixId> {
    match &node.op {
        Op::Embed { table, .. } => vec![*table],
        op => op.projections().iter().map(|projection| projection.matrix).collect(),
    }
}

/// The tensors that a file may hold a node's matrix in. The model's own file has one of them.
fn names_of(program: &Program, pass: &Pass, node: &Node, (place, matrix): (usize, MatrixId)) -> Vec<Origin> {
    let size = |matrix: MatrixId| [program.matrices[matrix.0].rows(), program.matrices[matrix.0].columns()];
    let ([rows, columns], scope) = (size(matrix), node.name.rsplit_once('.').map_or("", |(scope, _)| scope));
    let within = |name: &str, shape: &[usize], first: usize, count: usize| {
        Origin::whole(&format!("{scope}.{name}.weight"), shape).part(first..first + count)
    };
    let own_name = || format!("{}.weight", node.name);
    match &node.op {
        Op::Experts { experts, .. } => {
            let (count, expert, part) = (experts.experts.len(), place / 3, ["gate", "up", "down"][place % 3]);
            let fused = [count, 2 * rows, columns];
            let fused = within("ffn_gate_up_exps", &fused, (2 * expert + place % 3) * rows, rows);
            let apart = within(&format!("ffn_{part}.{expert}"), &[rows, columns], 0, rows);
            let stacked = within(&format!("ffn_{part}_exps"), &[count, rows, columns], expert * rows, rows);
            [apart, stacked].into_iter().chain((part != "down").then_some(fused)).collect()
        }
        Op::HeadLinear { heads, .. } => {
            let stacked = Origin::whole(&own_name(), &[heads.len(), rows, columns]);
            let size_of = |name: &str| {
                let sibling = pass.nodes.iter().find(|node| node.name == format!("{scope}.{name}"));
                sibling.map_or([0, 0], |node| size(matrices(node)[0]))
            };
            // Latent attention's two halves, before they were absorbed.
            let ([rank, keys], [values, _]) = (size_of("attn_k_b"), size_of("attn_v_b"));
            let (shape, first) = ([heads.len() * (keys + values), rank], place * (keys + values));
            let joint = match node.name.ends_with("attn_k_b") {
                true => Origin { transposed: true, ..within("attn_kv_b", &shape, first, keys) },
                false => within("attn_kv_b", &shape, first + keys, values),
            };
            vec![stacked.part(place * rows..(place + 1) * rows), joint]
        }
        _ if program.origins[matrix.0].is_empty() => vec![Origin::whole(&own_name(), &[rows, columns])],
        _ => program.origins[matrix.0].clone(),
    }
}

/// A pair whose two matrices fit each other.
struct Decoded<'a> {
    pair: &'a LoraPair,
    a: Vec<f32>,
    b: Vec<f32>,
    /// The count of matrices that it changes, and the rows and columns of each.
    size: [usize; 3],
    rank: usize,
}

impl<'a> Decoded<'a> {
    fn new(name: &str, pair: &'a LoraPair) -> Result<Self> {
        let stacked = |shape: &[usize]| match *shape {
            [rows, columns] => [1, rows, columns],
            [count, rows, columns] => [count, rows, columns],
            _ => [0; 3],
        };
        let (shape_a, shape_b) = (pair.a.shape(), pair.b.shape());
        let ([count_a, rank, columns], [count_b, rows, rank_b]) = (stacked(shape_a), stacked(shape_b));
        if rank != rank_b || rank == 0 || (count_a != count_b && count_a.min(count_b) != 1) {
            let problem =
                format!("has LoRA matrices of {shape_a:?} and {shape_b:?}, which do not fit each other");
            return Err(Error::tensor(name, problem));
        }
        let (a, b) = (pair.a.to_f32(), pair.b.to_f32());
        check_finite(pair.a.name(), &a)?;
        check_finite(pair.b.name(), &b)?;
        if !pair.scale.is_finite() {
            return Err(Error::tensor(name, format!("has a LoRA scale of {}", pair.scale)));
        }
        Ok(Self { pair, a, b, size: [count_a.max(count_b), rows, columns], rank })
    }

    /// Its change to some rows of its tensor.
    fn part(&self, origin: &Origin, is_table: bool) -> Result<LowRank> {
        let (Self { pair, a, b, .. }, [count, rows, columns], rank) = (self, self.size, self.rank);
        let meant = if is_table { [count, columns, rows] } else { self.size };
        let whole = Origin::whole("", &origin.shape).range.len();
        let chosen: Vec<usize> = if is_table { (0..rows).collect() } else { origin.rows().collect() };
        if (meant[0] * meant[1], Some(&meant[2])) != (whole, origin.shape.last())
            || (is_table && count != 1)
            || chosen.iter().any(|row| row / rows != chosen[0] / rows)
        {
            let problem = format!(
                "has the shape {:?} in the model, but the adapter is for {:?} (its matrices are {:?} and {:?})",
                origin.shape,
                &meant[usize::from(count == 1)..],
                pair.a.shape(),
                pair.b.shape(),
            );
            return Err(Error::tensor(&origin.tensor, problem));
        }
        // A stack's matrices may all share one of the two.
        let a = &a[chosen[0] / rows * rank * columns % a.len()..];
        let starts: Vec<usize> = chosen.iter().map(|row| row * rank % b.len()).collect();
        let across = Factor::new(rank, columns, |k, column| a[k * columns + column]);
        let along = Factor::new(rank, chosen.len(), |k, row| b[starts[row] + k]);
        let (down, up) = if origin.transposed { (along, across) } else { (across, along) };
        Ok(LowRank::new(down, up, pair.scale))
    }
}
