//! Counter-based Gumbel noise: the token with the highest `logit / temperature + noise` is a draw
//! from the softmax.
//!
//! A token's noise is `-ln E` for a standard exponential `E`. A block's smallest `E` and the token
//! that has it are drawn first. Exponentials are memoryless, so each of the block's other tokens
//! has that minimum plus a fresh one. The values are independent all the same, and one hash bounds
//! the noise of a whole block.

use std::f64::consts::LN_2;

use super::row::BLOCK;

/// The noise of one position of one sample.
#[derive(Clone, Copy)]
pub(super) struct Noise(u64);

impl Noise {
    pub fn new(seed: u64, sample_index: u64, position: u64) -> Self {
        Self([seed, sample_index, position].into_iter().fold(0, hash))
    }

    pub fn of(self, token: u32) -> f64 {
        let block = self.block_bits(token as usize / BLOCK);
        let mut wait = exponential(block) / BLOCK as f64;
        if block as usize % BLOCK != token as usize % BLOCK {
            wait += exponential(hash(self.0, token.into()));
        }
        -wait.ln()
    }

    /// No token of the block has more noise than this.
    pub fn bound(self, block: usize) -> f64 {
        // An exponential is at least its uniform, which is at least 2^-(leading zeros + 1).
        f64::from(self.block_bits(block).leading_zeros() + 1 + BLOCK.ilog2()) * LN_2
    }

    fn block_bits(self, block: usize) -> u64 {
        hash(self.0, (1 << 32) + block as u64)
    }
}

/// Output number `counter` of SplitMix64 started at `key`.
fn hash(key: u64, counter: u64) -> u64 {
    let mut bits = key.wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// A standard exponential, from the high 52 bits.
fn exponential(bits: u64) -> f64 {
    let uniform = ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    -(-uniform).ln_1p()
}
