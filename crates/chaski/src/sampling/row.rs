//! A row of logits with the maximum of each block, which lets most work skip most of the row.
//!
//! The loops have fixed lanes, so they vectorise on any target and give the same bits on each.

use std::cmp::Ordering;

use super::{Candidate, SamplingError};

/// Tokens to a block.
pub(super) const BLOCK: usize = 64;
const LANES: usize = 16;

/// A token and its logit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub token: u32,
    pub logit: f32,
}

impl Entry {
    /// The higher logit first, and of equal ones the lower id.
    pub fn rank(&self, other: &Self) -> Ordering {
        other.logit.partial_cmp(&self.logit).unwrap_or(Ordering::Equal).then(self.token.cmp(&other.token))
    }

    pub fn with_logprob(self, logprob: f32) -> Candidate {
        Candidate { token: self.token, logit: self.logit, logprob }
    }
}

/// Logits that are each finite or negative infinity.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub logits: &'a [f32],
    maxima: &'a [f32],
    pub max: f32,
}

impl<'a> Row<'a> {
    pub fn scan(logits: &'a [f32], maxima: &'a mut Vec<f32>) -> Result<Self, SamplingError> {
        maxima.clear();
        maxima.extend(logits.chunks(BLOCK).map(|block| padded(block, block_max)));
        if maxima.contains(&f32::INFINITY) {
            let token = logits.iter().take_while(|&&logit| logit < f32::INFINITY).count() as u32;
            return Err(SamplingError::NotFinite { token });
        }
        Ok(Self::with_maxima(logits, maxima))
    }

    /// The row of the first `len` tokens.
    pub fn prefix(&self, len: usize, maxima: &'a mut Vec<f32>) -> Self {
        let logits = &self.logits[..len];
        let (whole, rest) = logits.as_chunks::<BLOCK>();
        self.maxima[..whole.len()].clone_into(maxima);
        maxima.extend(rest.chunks(BLOCK).map(|block| padded(block, block_max)));
        Self::with_maxima(logits, maxima)
    }

    fn with_maxima(logits: &'a [f32], maxima: &'a [f32]) -> Self {
        Self { logits, maxima, max: maxima.iter().copied().fold(f32::NEG_INFINITY, larger) }
    }

    /// The index and maximum of each block that has a logit above `floor`.
    pub fn blocks_above(&self, floor: f32) -> impl Iterator<Item = (usize, f32)> {
        self.maxima.iter().copied().enumerate().filter(move |&(_, max)| max > floor)
    }

    fn block(&self, index: usize) -> &'a [f32] {
        &self.logits[index * BLOCK..self.logits.len().min((index + 1) * BLOCK)]
    }

    /// A block's tokens whose logits are above `floor`.
    pub fn block_entries(&self, index: usize, floor: f32) -> impl Iterator<Item = Entry> {
        let tokens = (index * BLOCK) as u32..;
        (self.block(index).iter().zip(tokens))
            .filter(move |&(&logit, _)| logit > floor)
            .map(|(&logit, token)| Entry { token, logit })
    }

    /// The tokens whose logits are above `floor`, by id.
    pub fn entries_above(&self, floor: f32) -> impl Iterator<Item = Entry> {
        self.blocks_above(floor).flat_map(move |(index, _)| self.block_entries(index, floor))
    }

    /// Fills `out` with the best `count` tokens that are not ruled out, in rank.
    pub fn top(&self, count: usize, out: &mut Vec<Entry>) {
        out.clear();
        if count == 0 {
            return;
        }
        // The best `count` blocks hold at least `count` tokens as good as the last one's maximum.
        out.extend(self.maxima.iter().map(|&logit| Entry { token: 0, logit }));
        let floor = match count <= out.len() {
            true => out.select_nth_unstable_by(count - 1, Entry::rank).1.logit.next_down(),
            false => f32::NEG_INFINITY,
        };
        out.clear();
        self.entries_above(floor).for_each(|entry| out.push(entry));
        if count < out.len() {
            out.select_nth_unstable_by(count, Entry::rank);
            out.truncate(count);
        }
        out.sort_unstable_by(Entry::rank);
    }

    /// A token's probability times a constant, with the logits multiplied by `scale`.
    #[inline]
    pub fn weight(&self, logit: f32, scale: f32) -> f32 {
        exp((logit - self.max) * scale)
    }

    /// The sum of the weights of the logits above `floor`. It never falls as `floor` does.
    pub fn mass_above(&self, floor: f32, scale: f32) -> f64 {
        self.sum_above(floor, |logit| self.weight(logit, scale))
    }

    /// The sum of `term` over the logits above `floor`.
    pub fn sum_above(&self, floor: f32, term: impl Fn(f32) -> f32) -> f64 {
        let block_sum = |block: &[f32; BLOCK]| {
            let mut terms = [0.0; BLOCK];
            for (out, &logit) in terms.iter_mut().zip(block) {
                let value = term(logit);
                *out = if logit > floor { value } else { 0.0 };
            }
            reduce(&terms, |a, b| a + b)
        };
        self.blocks_above(floor).map(|(index, _)| f64::from(padded(self.block(index), block_sum))).sum()
    }
}

/// Runs `work` on a block, filling a short one with tokens that are ruled out.
#[inline]
fn padded(block: &[f32], work: impl FnOnce(&[f32; BLOCK]) -> f32) -> f32 {
    let mut filled;
    work(match block.as_array() {
        Some(whole) => whole,
        None => {
            filled = [f32::NEG_INFINITY; BLOCK];
            filled[..block.len()].copy_from_slice(block);
            &filled
        }
    })
}

/// The largest logit, counting NaN as positive infinity.
fn block_max(block: &[f32; BLOCK]) -> f32 {
    let mut clean = [0.0; BLOCK];
    for (out, &logit) in clean.iter_mut().zip(block) {
        *out = if logit < f32::INFINITY { logit } else { f32::INFINITY };
    }
    reduce(&clean, larger)
}

#[inline]
fn reduce(block: &[f32; BLOCK], combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, _) = block.as_chunks::<LANES>();
    let mut lanes = groups[0];
    for group in &groups[1..] {
        for (lane, &value) in lanes.iter_mut().zip(group) {
            *lane = combine(*lane, value);
        }
    }
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = combine(lanes[lane], lanes[lane + width]);
        }
    }
    lanes[0]
}

/// One instruction, which `f32::max` is not, as it must handle NaN.
#[inline]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// `e^x` for `x <= 0`, within 4 parts in a million; about 1e-35 below -80.
#[inline]
fn exp(x: f32) -> f32 {
    use std::f32::consts::{LN_2, LOG2_E};
    // Adding this leaves the nearest integer in the low bits.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    let x = larger(x, -80.0);
    let shifted = x * LOG2_E + ROUND;
    let r = x - (shifted - ROUND) * LN_2;
    let square = r * r;
    let series = (1.0 + r) + square * ((0.5 + r * 0.166_665_8) + square * (0.041_833_8 + r * 0.008_363_2));
    f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23))
}
