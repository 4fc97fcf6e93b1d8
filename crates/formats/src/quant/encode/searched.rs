//! Types whose scales are worth searching for.
//!
//! Sixteen groups are encoded side by side, one in each vector lane, so no step sums across lanes:
//! 1. Each trial rounds a group with a guessed step and minimum, then finds by least squares the
//!    step and minimum that suit those levels. The best trial wins.
//! 2. A block's scales follow from its groups' largest step and minimum.
//! 3. Each group takes the whole multiples of those, above or below its wish, that err least.

#![allow(clippy::needless_range_loop, reason = "an index is a lane of several arrays")]

use std::ops::RangeInclusive;

use half::f16;

use super::super::{Block, WeightType};
use super::grid::Grid;
use super::{greater, lesser, low_byte, reciprocal_or_zero, spoiled_by};

const LANES: usize = 16;
/// A number for each group.
type Lanes = [f32; LANES];

#[inline(always)]
fn each(number: impl Fn(usize) -> f32) -> Lanes {
    let mut lanes = [0.0; LANES];
    for lane in 0..LANES {
        lanes[lane] = number(lane);
    }
    lanes
}

/// What a search needs to know of a type.
pub(super) struct Target {
    kind: WeightType,
    grid: Grid,
    /// The least and greatest multiple of a block's scale that a group can take.
    multiples: (f32, f32),
    join: fn(&Block, &mut [u8]),
}

impl Target {
    #[inline(always)]
    pub fn new(
        kind: WeightType,
        grid: Grid,
        multiples: RangeInclusive<i8>,
        join: fn(&Block, &mut [u8]),
    ) -> Self {
        Self { kind, grid, multiples: (f32::from(*multiples.start()), f32::from(*multiples.end())), join }
    }

    /// For each group, its block's scale: the one that gives the block's largest wish the farthest multiple.
    #[inline(always)]
    fn scales(&self, wishes: &Lanes, groups: usize) -> Lanes {
        let (least, greatest) = self.multiples;
        let farthest = if -least > greatest { least } else { greatest };
        let mut scales = [0.0; LANES];
        for (wishes, scales) in wishes.chunks_exact(groups).zip(scales.chunks_exact_mut(groups)) {
            let peak =
                wishes.iter().fold(0.0f32, |peak, &wish| if wish.abs() > peak.abs() { wish } else { peak });
            scales.fill(f16::from_f32(peak / farthest).to_f32());
        }
        scales
    }

    /// The multiples of `scales` just below `wishes`, or with `side` 1 just above.
    #[inline(always)]
    fn multiples(&self, wishes: &Lanes, scales: &Lanes, side: f32) -> Lanes {
        let (least, greatest) = self.multiples;
        each(|lane| lesser(greater((wishes[lane] / scales[lane]).floor() + side, least), greatest))
    }
}

/// The choice with the least cost so far, for each group.
struct Best {
    cost: Lanes,
    step: Lanes,
    min: Lanes,
}

impl Best {
    #[inline(always)]
    fn starting_at(step: Lanes, min: Lanes) -> Self {
        Self { cost: [f32::INFINITY; LANES], step, min }
    }

    /// A cost of NaN, as a group of equal weights gives, never wins.
    #[inline(always)]
    fn offer(&mut self, cost: &Lanes, step: &Lanes, min: &Lanes) {
        let choose = |new: &Lanes, old: &Lanes, least: &Lanes| {
            each(|lane| if cost[lane] < least[lane] { new[lane] } else { old[lane] })
        };
        self.step = choose(step, &self.step, &self.cost);
        self.min = choose(min, &self.min, &self.cost);
        self.cost = choose(cost, &self.cost, &self.cost);
    }
}

/// Sixteen groups of `N` weights, transposed. A weight is to be near `step * level - min`.
struct Groups<const N: usize> {
    weights: [Lanes; N],
    /// How much each weight's squared error counts. Large weights matter more to a model.
    importance: [Lanes; N],
    /// The sums of the importances, and of their products with the weights.
    totals: (Lanes, Lanes),
}

impl<const N: usize> Groups<N> {
    /// Lanes past the end of `run` hold zeros.
    #[inline(always)]
    fn new(run: &[f32]) -> Self {
        let mut weights = [[0.0; LANES]; N];
        for (lane, group) in run.as_chunks::<N>().0.iter().take(LANES).enumerate() {
            for place in 0..N {
                weights[place][lane] = group[place];
            }
        }
        let mut squares = [0.0; LANES];
        for row in &weights {
            squares = each(|lane| squares[lane] + row[lane] * row[lane]);
        }
        let typical = each(|lane| (squares[lane] / N as f32).sqrt());
        let (mut importance, mut count, mut sum) = (weights, [0.0; LANES], [0.0; LANES]);
        for (importance, row) in importance.iter_mut().zip(&weights) {
            *importance = each(|lane| typical[lane] + row[lane].abs());
            count = each(|lane| count[lane] + importance[lane]);
            sum = each(|lane| sum[lane] + importance[lane] * row[lane]);
        }
        Self { weights, importance, totals: (count, sum) }
    }

    /// The step and minimum that each group would have if they were not rounded in turn.
    #[inline(always)]
    fn wishes(&self, grid: Grid) -> Best {
        let (mut low, mut high) = ([0.0; LANES], [f32::MIN; LANES]);
        for row in &self.weights {
            low = each(|lane| lesser(row[lane], low[lane]));
            high = each(|lane| greater(row[lane], high[lane]));
        }
        let (trials, none) = (grid.trials(), [0.0; LANES]);
        let mut best;
        if let Grid::FromMinimum(top) = grid {
            best = Best::starting_at(each(|lane| (high[lane] - low[lane]) / top), each(|lane| -low[lane]));
            for under in trials {
                for over in trials {
                    let step = each(|lane| (high[lane] - low[lane]) / (under + top + over));
                    self.fit(grid, &step, &each(|lane| -low[lane] - under * step[lane]), &mut best);
                }
            }
        } else {
            let peak = each(|lane| if high[lane] > -low[lane] { high[lane] } else { low[lane] });
            best = Best::starting_at(each(|lane| peak[lane] / trials[0]), none);
            for level in trials {
                self.fit(grid, &each(|lane| peak[lane] / level), &none, &mut best);
            }
        }
        // The winner's own step may round some weights better still.
        self.fit(grid, &{ best.step }, &{ best.min }, &mut best);
        best
    }

    /// Rounds with a guess, and offers the step and minimum that best suit the levels that it gave.
    #[inline(always)]
    fn fit(&self, grid: Grid, step: &Lanes, min: &Lanes, best: &mut Best) {
        let inverse = each(|lane| 1.0 / step[lane]);
        let [mut levels, mut squares, mut products] = [[0.0; LANES]; 3];
        for (row, importance) in self.weights.iter().zip(&self.importance) {
            for lane in 0..LANES {
                let (level, _) = grid.nearest((row[lane] + min[lane]) * inverse[lane]);
                let counted = importance[lane] * level;
                levels[lane] += counted;
                squares[lane] += counted * level;
                products[lane] += counted * row[lane];
            }
        }
        let (count, sum) = &self.totals;
        let min = each(|lane| {
            let spread = count[lane] * squares[lane] - levels[lane] * levels[lane];
            let free = (levels[lane] * products[lane] - squares[lane] * sum[lane]) / spread;
            if matches!(grid, Grid::FromMinimum(_)) && spread > 0.0 { greater(free, 0.0) } else { 0.0 }
        });
        let step = each(|lane| (products[lane] + min[lane] * levels[lane]) / squares[lane]);
        // At the optimum this is the squared error, less a term that all trials share.
        best.offer(&each(|lane| min[lane] * sum[lane] - step[lane] * products[lane]), &step, &min);
    }

    #[inline(always)]
    fn error(&self, grid: Grid, step: &Lanes, min: &Lanes) -> Lanes {
        let (inverse, mut error) = (each(|lane| reciprocal_or_zero(step[lane])), [0.0; LANES]);
        for (row, importance) in self.weights.iter().zip(&self.importance) {
            for lane in 0..LANES {
                let raised = row[lane] + min[lane];
                let miss = grid.nearest(raised * inverse[lane]).0 * step[lane] - raised;
                error[lane] += importance[lane] * miss * miss;
            }
        }
        error
    }
}

/// Encodes a type whose groups have `N` weights.
#[inline(always)]
pub(super) fn encode<const N: usize>(weights: &[f32], bytes: &mut [u8], target: Target) {
    let Target { kind, grid, .. } = target;
    let (per_block, mut block) = (kind.block_weights() / N, Block::default());
    let sides: &[f32] = if per_block > 1 { &[0.0, 1.0] } else { &[0.0] };
    let min_sides = if let Grid::FromMinimum(_) = grid { sides } else { &[0.0] };
    for (run, bytes) in weights.chunks(LANES * N).zip(bytes.chunks_mut(kind.bytes_for(LANES * N))) {
        let groups = Groups::<N>::new(run);
        let wishes = groups.wishes(grid);
        let (scale, min_scale) =
            (target.scales(&wishes.step, per_block), target.scales(&wishes.min, per_block));
        let times = |multiples: &Lanes, scales: &Lanes| each(|lane| multiples[lane] * scales[lane]);

        let mut chosen = Best::starting_at([1.0; LANES], [0.0; LANES]);
        for &side in sides {
            let steps = target.multiples(&wishes.step, &scale, side);
            for &side in min_sides {
                let mins = target.multiples(&wishes.min, &min_scale, side);
                chosen.offer(
                    &groups.error(grid, &times(&steps, &scale), &times(&mins, &min_scale)),
                    &steps,
                    &mins,
                );
            }
        }

        let (step, min) = (times(&chosen.step, &scale), times(&chosen.min, &min_scale));
        let blocks = run.chunks_exact(per_block * N).zip(bytes.chunks_exact_mut(kind.block_bytes()));
        for (first, (weights, bytes)) in (0..).step_by(per_block).zip(blocks) {
            block.scale = f16::from_f32(spoiled_by(weights, scale[first]));
            block.min_scale = f16::from_f32(min_scale[first]);
            for (group, weights) in weights.as_chunks::<N>().0.iter().enumerate() {
                let (lane, mut codes) = (first + group, [0; N]);
                let (inverse, min) = (reciprocal_or_zero(step[lane]), min[lane]);
                for place in 0..N {
                    codes[place] = low_byte(grid.nearest((weights[place] + min) * inverse).1);
                }
                block.codes[group * N..][..N].copy_from_slice(&codes);
                block.group_scales[group] = low_byte(chosen.step[lane]).cast_signed();
                block.group_mins[group] = low_byte(chosen.min[lane]);
            }
            (target.join)(&block, bytes);
        }
    }
}
