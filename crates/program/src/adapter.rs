//! Changes to a program's results that each sequence chooses for itself.

use std::ops::Range;
use std::sync::Arc;

use half::f16;

use crate::{Role, Rows, Step, Value, Vector};

/// A matrix of a few long rows, in half floats, which halves what a step reads.
///
/// Its rows go in bands and its columns in tiles, both padded with zeros, so that a band is read in
/// order whatever the width of a back end's vectors. Clones share the numbers.
#[derive(Clone, Debug)]
pub struct Factor {
    width: usize,
    blocks: Arc<[FactorBlock]>,
    /// A power of two that brings the numbers into the range where half floats lose least.
    unit: f32,
}

/// One band's rows over one tile's columns.
pub type FactorBlock = [[f16; Factor::TILE]; Factor::BAND];

impl Factor {
    /// Rows in a band.
    pub const BAND: usize = 4;
    /// Columns in a tile.
    pub const TILE: usize = 64;

    /// From a function of row and column, which must give finite numbers.
    pub fn new(rows: usize, width: usize, number: impl Fn(usize, usize) -> f32) -> Self {
        const EXPONENT: u32 = 0xff << 23;
        let places = || (0..rows).flat_map(|row| (0..width).map(move |column| (row, column)));
        let peak = places().map(|(row, column)| number(row, column).abs()).fold(1e-12, f32::max);
        let unit = f32::from_bits(peak.to_bits() & EXPONENT) / 16384.0;
        let tiles = width.div_ceil(Self::TILE);
        let mut blocks = vec![[[f16::ZERO; Self::TILE]; Self::BAND]; rows.div_ceil(Self::BAND) * tiles];
        places().for_each(|(row, column)| {
            let block = &mut blocks[row / Self::BAND * tiles + column / Self::TILE];
            block[row % Self::BAND][column % Self::TILE] = f16::from_f32(number(row, column) / unit);
        });
        Self { width, blocks: blocks.into(), unit }
    }

    /// Its columns.
    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    /// Its tiles.
    #[inline]
    pub fn tiles(&self) -> usize {
        self.width.div_ceil(Self::TILE)
    }

    /// The blocks of some bands, band after band, in units that [`LowRank::multiplier`] makes up for.
    #[inline]
    pub fn blocks(&self, bands: Range<usize>) -> &[FactorBlock] {
        &self.blocks[bands.start * self.tiles()..bands.end * self.tiles()]
    }

    /// One number, in those units.
    #[inline]
    pub fn at(&self, row: usize, column: usize) -> f32 {
        let block = &self.blocks[row / Self::BAND * self.tiles() + column / Self::TILE];
        block[row % Self::BAND][column % Self::TILE].to_f32()
    }
}

/// Adds `multiplier * upᵀ · down` to a matrix. To an embedding table it adds the transpose.
#[derive(Clone, Debug)]
pub struct LowRank {
    /// A column for each input, or for each row of a table.
    pub down: Factor,
    /// A column for each output.
    pub up: Factor,
    /// Includes the factors' units.
    pub multiplier: f32,
}

impl LowRank {
    /// From two factors with the same count of rows, and what multiplies their product.
    pub fn new(down: Factor, up: Factor, scale: f32) -> Self {
        Self { multiplier: scale * down.unit * up.unit, down, up }
    }

    /// The bands in each factor.
    #[inline]
    pub fn bands(&self) -> usize {
        self.up.blocks.len() / self.up.tiles()
    }

    /// The rows in each factor, padding included.
    #[inline]
    pub fn rank(&self) -> usize {
        self.bands() * Factor::BAND
    }
}

/// What an adapter does to one node.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// For each of [`Op::projections`](crate::Op::projections) in turn, or for an embedding's table.
    pub low_ranks: Vec<Option<LowRank>>,
    /// Added to each row of the result. Only ops that treat rows apart and have no matrix take one.
    pub offset: Option<Vector>,
}

/// Changes to the nodes of one program, such as a LoRA or a control vector.
#[derive(Clone, Debug, Default)]
pub struct Adapter {
    /// For each role, and then each node.
    changes: Vec<Vec<Change>>,
}

impl Adapter {
    /// What it does to a node.
    #[inline]
    pub fn change(&self, role: Role, node: Value) -> Option<&Change> {
        self.changes.get(role.index())?.get(node.0)
    }

    /// The same, to be filled in with parts that have the node's sizes.
    pub fn change_mut(&mut self, role: Role, node: Value) -> &mut Change {
        self.changes.resize_with(self.changes.len().max(role.index() + 1), Vec::new);
        let changes = &mut self.changes[role.index()];
        changes.resize_with(changes.len().max(node.0 + 1), Change::default);
        &mut changes[node.0]
    }

    /// What it adds to one of a node's matrices.
    #[inline]
    pub fn low_rank(&self, role: Role, node: Value, matrix: usize) -> Option<&LowRank> {
        self.change(role, node)?.low_ranks.get(matrix)?.as_ref()
    }

    /// Hands over all that decides its effect, piece by piece.
    pub fn contents(&self, mut take: impl FnMut(&[u8])) {
        for (role, changes) in self.changes.iter().enumerate() {
            for (node, change) in changes.iter().enumerate() {
                if let Some(offset) = &change.offset {
                    take(bytemuck::cast_slice(&[role, node]));
                    take(bytemuck::cast_slice(offset));
                }
                for (matrix, low_rank) in change.low_ranks.iter().enumerate() {
                    let Some(LowRank { down, up, multiplier }) = low_rank else { continue };
                    take(bytemuck::cast_slice(&[role, node, matrix, multiplier.to_bits() as usize]));
                    take(bytemuck::cast_slice(&down.blocks));
                    take(bytemuck::cast_slice(&up.blocks));
                }
            }
        }
    }
}

/// An adapter, and what its changes are multiplied by.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the comment explains the fields")]
pub struct Scaled {
    pub adapter: Arc<Adapter>,
    pub scale: f32,
}

impl PartialEq for Scaled {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.adapter, &other.adapter) && self.scale == other.scale
    }
}

impl<'a> Step<'a> {
    /// Whether any of its runs has an adapter.
    pub fn is_adapted(&self) -> bool {
        self.runs.iter().any(|run| !run.adapters.is_empty())
    }

    /// The adapters of a row of this kind.
    pub fn adapters(&self, rows: Rows, row: usize) -> &'a [Scaled] {
        self.run_of(if rows == Rows::Tokens { row } else { self.outputs[row] }).adapters
    }
}
