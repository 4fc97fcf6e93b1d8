//! The two thin products of a LoRA: down from a row of input to a few numbers, and up from those.
//!
//! Each number is one fixed chain of multiply-adds, however rows, bands and tiles are shared out.

use std::ops::Range;

use chaski_program::{Factor, FactorBlock};

use crate::memory::{LINE, View};
use crate::simd::Simd;

const BAND: usize = Factor::BAND;
const TILE: usize = Factor::TILE;
/// The vectors of a row that stay in registers on the way up.
const VECTORS: usize = 4;
const BLOCKS_AHEAD: usize = 4;

/// What one band makes of one row of input.
pub type Lowered = [f32; BAND];

/// Rows of `width` numbers, which start `stride` apart.
#[derive(Clone, Copy)]
pub struct Strided {
    pub numbers: View<f32>,
    pub stride: usize,
    pub width: usize,
}

impl Strided {
    pub fn one(numbers: View<f32>) -> Self {
        Self { numbers, stride: 0, width: numbers.len() }
    }

    #[inline(always)]
    fn row(self, row: usize) -> View<f32> {
        self.numbers.at(row * self.stride, self.width)
    }
}

/// Calls `$kernel::<I, R>` with each first row, for tiles of `R` rows that cover `$rows`.
macro_rules! in_tiles {
    ($rows:expr, |$row:ident| $kernel:ident $arguments:tt) => {
        let mut $row = 0;
        while $row < $rows {
            $row += match $rows - $row {
                4.. if I::REGISTERS >= 32 => $kernel::<I, 4> $arguments,
                2.. => $kernel::<I, 2> $arguments,
                _ => $kernel::<I, 1> $arguments,
            };
        }
    };
}

/// Writes `scale` times each row's products with one band.
///
/// # Safety
/// Nobody writes `inputs` meanwhile.
#[inline(always)]
pub unsafe fn lower<I: Simd>(
    simd: I,
    band: &[FactorBlock],
    scale: f32,
    inputs: Strided,
    out: &mut [Lowered],
) {
    // SAFETY: the caller's promise.
    unsafe {
        in_tiles!(out.len(), |row| lower_rows(simd, band, scale, inputs, row, out));
    }
}

#[inline(always)]
unsafe fn lower_rows<I: Simd, const R: usize>(
    simd: I,
    band: &[FactorBlock],
    scale: f32,
    inputs: Strided,
    first: usize,
    out: &mut [Lowered],
) -> usize {
    let (whole, mut sums) = (inputs.width / TILE, [[simd.splat(0.0); BAND]; R]);
    let mut rows: [&[f32]; R] = [&[]; R];
    for r in 0..R {
        // SAFETY: the promise made to `lower`.
        rows[r] = unsafe { inputs.row(first + r).get() };
    }
    let mut tiles = [&[0.0; TILE]; R];
    for tile in 0..whole {
        for r in 0..R {
            tiles[r] = &rows[r].as_chunks().0[tile];
        }
        if first == 0 {
            prefetch_after(simd, &band[tile]);
        }
        lower_block(simd, &band[tile], tiles, &mut sums);
    }
    if let Some(block) = band.get(whole) {
        let padded = rows.map(|row| padded(&row[whole * TILE..]));
        lower_block(simd, block, padded.each_ref(), &mut sums);
    }
    for r in 0..R {
        for k in 0..BAND {
            out[first + r][k] = scale * simd.sum(sums[r][k]);
        }
    }
    R
}

#[inline(always)]
fn lower_block<I: Simd, const R: usize>(
    simd: I,
    block: &FactorBlock,
    inputs: [&[f32; TILE]; R],
    sums: &mut [[I::Float; BAND]; R],
) {
    for vector in 0..TILE / I::LANES {
        let mut weights = [simd.splat(0.0); BAND];
        for k in 0..BAND {
            weights[k] = simd.load_f16(&block[k][vector * I::LANES..]);
        }
        for r in 0..R {
            let input = simd.load(&inputs[r][vector * I::LANES..]);
            for k in 0..BAND {
                sums[r][k] = simd.mul_add(input, weights[k], sums[r][k]);
            }
        }
    }
}

/// Some bands of an `up` factor, and for each of them in turn what it lowered from each row.
#[derive(Clone, Copy)]
pub struct Raising<'a> {
    pub blocks: &'a [FactorBlock],
    pub lowered: &'a [Lowered],
    pub rows: usize,
}

/// Adds to some tiles of each row of `results`.
///
/// # Safety
/// Nobody else touches those tiles of those rows meanwhile.
#[inline(always)]
pub unsafe fn raise<I: Simd>(simd: I, raising: Raising, tiles: Range<usize>, results: Strided) {
    // SAFETY: the caller's promise.
    unsafe {
        in_tiles!(raising.rows, |row| raise_rows(simd, raising, tiles.clone(), results, row));
    }
}

#[inline(always)]
unsafe fn raise_rows<I: Simd, const R: usize>(
    simd: I,
    raising: Raising,
    tiles: Range<usize>,
    results: Strided,
    first: usize,
) -> usize {
    let all_tiles = results.width.div_ceil(TILE);
    for tile in tiles {
        let columns = tile * TILE..results.width.min((tile + 1) * TILE);
        let rows: [&mut [f32]; R] = std::array::from_fn(
            #[inline(always)]
            // SAFETY: the promise made to `raise`.
            |r| unsafe { results.row(first + r).part(columns.clone()).get_mut() },
        );
        let blocks = (&raising.blocks[tile..], all_tiles);
        if columns.len() == TILE {
            let rows = rows.map(
                #[inline(always)]
                |row| row.first_chunk_mut().expect("a whole tile"),
            );
            raise_tile(simd, raising, blocks, first, rows);
        } else {
            let mut staged = rows.each_ref().map(|row| padded(row));
            raise_tile(simd, raising, blocks, first, staged.each_mut());
            for r in 0..R {
                rows[r].copy_from_slice(&staged[r][..columns.len()]);
            }
        }
    }
    R
}

/// The tile's block of each band lies `stride` blocks after the last band's.
#[inline(always)]
fn raise_tile<I: Simd, const R: usize>(
    simd: I,
    raising: Raising,
    (blocks, stride): (&[FactorBlock], usize),
    first: usize,
    results: [&mut [f32; TILE]; R],
) {
    for strip in 0..TILE / (VECTORS * I::LANES) {
        let column = |v: usize| (strip * VECTORS + v) * I::LANES;
        let mut sums = [[simd.splat(0.0); VECTORS]; R];
        for r in 0..R {
            for v in 0..VECTORS {
                sums[r][v] = simd.load(&results[r][column(v)..]);
            }
        }
        let mut band = 0;
        while let Some(block) = blocks.get(band * stride) {
            let lowered = &raising.lowered[band * raising.rows + first..][..R];
            if first == 0 && strip == 0 {
                prefetch_after(simd, block);
            }
            for k in 0..BAND {
                let mut weights = [simd.splat(0.0); VECTORS];
                for v in 0..VECTORS {
                    weights[v] = simd.load_f16(&block[k][column(v)..]);
                }
                for r in 0..R {
                    let factor = simd.splat(lowered[r][k]);
                    for v in 0..VECTORS {
                        sums[r][v] = simd.mul_add(factor, weights[v], sums[r][v]);
                    }
                }
            }
            band += 1;
        }
        for r in 0..R {
            for v in 0..VECTORS {
                simd.store(sums[r][v], &mut results[r][column(v)..]);
            }
        }
    }
}

#[inline(always)]
fn prefetch_after<I: Simd>(simd: I, block: &FactorBlock) {
    let ahead = std::ptr::from_ref(block).wrapping_add(BLOCKS_AHEAD).cast::<u8>();
    for line in 0..size_of::<FactorBlock>() / LINE {
        simd.prefetch(ahead.wrapping_add(line * LINE));
    }
}

fn padded(numbers: &[f32]) -> [f32; TILE] {
    let mut tile = [0.0; TILE];
    tile[..numbers.len()].copy_from_slice(numbers);
    tile
}
