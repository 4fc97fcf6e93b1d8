//! Types for models that were trained with two to four levels.

use super::bits::{field, fill_eights, half_at, spread, spread_bits, u16_at};
use super::k_quants::split_pairs;
use super::{Block, Coding, Definition};

pub(super) const Q1_0: Definition = Definition::coded(41, 128, 18, Coding::table(128, &[-1, 1], split_q1_0));
pub(super) const Q2_0: Definition = Definition::coded(42, 64, 18, Coding::linear(64, 1, split_q2_0));
pub(super) const TQ1_0: Definition = Definition::coded(34, 256, 54, Coding::linear(256, 1, split_tq1_0));
pub(super) const TQ2_0: Definition = Definition::coded(35, 256, 66, Coding::linear(256, 1, split_tq2_0));

#[inline]
fn split_q1_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    let packed = field::<16>(bytes, 2);
    fill_eights(&mut block.codes[..128], |run| spread_bits(packed[run]));
}

#[inline]
fn split_q2_0(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    let packed = field::<16>(bytes, 2);
    fill_eights(&mut block.codes[..64], |run| spread::<2>(u16_at(packed, 2 * run).into()));
}

/// Each byte is a fraction of 256, and its successive digits in base 3 go to successive runs of codes.
#[inline(always)]
fn split_trits<const N: usize>(packed: &[u8; N], codes: &mut [u8]) {
    let mut fractions = *packed;
    for codes in codes.as_chunks_mut::<N>().0 {
        for (code, fraction) in codes.iter_mut().zip(&mut fractions) {
            [*code, *fraction] = (u16::from(*fraction) * 3).to_be_bytes();
        }
    }
}

#[inline]
fn split_tq1_0(bytes: &[u8], block: &mut Block) {
    split_trits::<32>(field(bytes, 0), &mut block.codes[..160]);
    split_trits::<16>(field(bytes, 32), &mut block.codes[160..240]);
    split_trits::<4>(field(bytes, 48), &mut block.codes[240..]);
    block.scale = half_at(bytes, 52);
}

#[inline]
fn split_tq2_0(bytes: &[u8], block: &mut Block) {
    split_pairs(field(bytes, 0), block);
    block.scale = half_at(bytes, 64);
}
