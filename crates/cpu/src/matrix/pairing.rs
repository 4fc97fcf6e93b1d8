//! Winograd's pairing, which moves work from the multipliers to the adders.
//!
//! `(a₀ + w₁)(a₁ + w₀)` is `a₀w₀ + a₁w₁` plus a term of the activations alone and one of the
//! weights alone. The first joins a group's start, and the second is found once for a whole batch.
//! So two additions and one multiplication do the work of two multiplications, exactly.
//!
//! Both sums must fit in a byte, which narrows the activations a little: see [`peak`]. They are
//! stored raised, so that the first sum is an unsigned byte and the second a signed one.

use crate::simd::{Group, Levels, Simd, each_byte};

/// Below this, the weights' term costs more than pairing saves. Results are the same either way.
pub const FEWEST_ROWS: usize = 4;

/// Whether weights this narrow leave enough of a byte for activations.
pub const fn suits(levels: Levels) -> bool {
    levels.max < 32
}

/// The largest activation that fits in a byte beside any weight.
pub const fn peak(levels: Levels) -> u8 {
    (u8::MAX - levels.max) / 2
}

/// Of a group's words, this many from its start pair with as many from its middle. The rest stay
/// plain, which keeps both kinds of pipe equally busy.
const fn pairs(words: usize) -> usize {
    words * 3 / 8
}

/// Raises the paired activations of a group, and returns what to add to its start.
#[inline(always)]
pub fn raise(levels: Levels, group: &mut [i8]) -> i32 {
    let (count, peak) = (4 * pairs(group.len() / 4), i16::from(peak(levels)));
    let (first, second) = group.split_at_mut(group.len() / 2);
    let mut term = 0;
    for index in 0..first.len() {
        // Running over the plain ones too makes this a whole vector.
        let (paired, a, b) = (index < count, i16::from(first[index]), i16::from(second[index]));
        let (unsigned, signed) = (a + peak, b + peak - 128);
        term += i32::from(if paired { unsigned } else { 0 }) * i32::from(signed);
        (first[index], second[index]) =
            if paired { (unsigned as i8, signed as i8) } else { (a as i8, b as i8) };
    }
    count as i32 * i32::from(peak * (peak - 128)) - term
}

/// By how much [`dots`] exceeds the true sum for these weights, whatever the activations.
#[inline(always)]
pub fn excess<I: Simd>(simd: I, levels: Levels, weights: &[I::Int]) -> I::Int {
    let (unsigned, signed) = (each_byte(peak(levels)), each_byte(peak(levels) + 128));
    let mut sum = simd.splat_int(0);
    for pair in 0..pairs(weights.len()) {
        sum = add_pair(simd, sum, [unsigned, signed], [weights[pair], weights[pair + weights.len() / 2]]);
    }
    sum
}

/// For two vectors of weights, the sum of a group that [`raise`] has prepared, plus the [`excess`].
/// They take turns, so that each has work while the other waits for its last term.
#[inline(always)]
pub fn dots<I: Simd>(simd: I, weights: [&[I::Int]; 2], group: Group) -> [I::Int; 2] {
    let (mut sums, len) = ([simd.splat_int(group.start); 2], group.words.len());
    for word in 0..len {
        if word % (len / 2) >= pairs(len) {
            for v in 0..2 {
                sums[v] = simd.dot_bytes(sums[v], weights[v][word], simd.splat_int(group.words[word]));
            }
        }
    }
    for first in 0..pairs(len) {
        let second = first + len / 2;
        for v in 0..2 {
            let activations = [group.words[first], group.words[second]];
            sums[v] = add_pair(simd, sums[v], activations, [weights[v][first], weights[v][second]]);
        }
    }
    sums
}

#[inline(always)]
fn add_pair<I: Simd>(simd: I, sum: I::Int, activations: [i32; 2], weights: [I::Int; 2]) -> I::Int {
    let unsigned = simd.add_bytes(simd.splat_int(activations[0]), weights[1]);
    let signed = simd.add_bytes(simd.splat_int(activations[1]), weights[0]);
    simd.dot_bytes(sum, unsigned, signed)
}
