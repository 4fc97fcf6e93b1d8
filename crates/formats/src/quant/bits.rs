//! The ways in which blocks pack small fields, with fixed lengths so that loops vectorise.

use half::f16;

/// The `N` bytes at an offset.
#[inline(always)]
pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> &[u8; N] {
    bytes[offset..].first_chunk().expect("a whole block")
}

#[inline(always)]
pub(super) fn half_at(bytes: &[u8], offset: usize) -> f16 {
    f16::from_bits(u16_at(bytes, offset))
}

#[inline(always)]
pub(super) fn put_half(number: f16, bytes: &mut [u8], offset: usize) {
    bytes[offset..offset + 2].copy_from_slice(&number.to_le_bytes());
}

#[inline(always)]
pub(super) fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes(*field(bytes, offset))
}

#[inline(always)]
pub(super) fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(*field(bytes, offset))
}

/// Field `index` of those that fill `packed` from its lowest bit. `BITS` divides 8.
#[inline(always)]
pub(super) fn bits_at<const BITS: usize>(packed: &[u8], index: usize) -> u8 {
    packed[index * BITS / 8] >> (index * BITS % 8) & ((1 << BITS) - 1)
}

/// The lowest `BITS` of each byte give the first `N` codes, the next `BITS` the second, and so on.
#[inline(always)]
pub(super) fn split_planes<const BITS: usize, const N: usize>(packed: &[u8; N], codes: &mut [u8]) {
    for (plane, codes) in codes[..8 / BITS * N].as_chunks_mut::<N>().0.iter_mut().enumerate() {
        for (code, byte) in codes.iter_mut().zip(packed) {
            *code = byte >> (plane * BITS) & ((1 << BITS) - 1);
        }
    }
}

/// As [`split_planes`], but adds the fields above the `low_bits` that the codes have already.
#[inline(always)]
pub(super) fn add_planes<const BITS: usize, const N: usize>(
    packed: &[u8; N],
    low_bits: usize,
    codes: &mut [u8],
) {
    for (plane, codes) in codes[..8 / BITS * N].as_chunks_mut::<N>().0.iter_mut().enumerate() {
        for (code, byte) in codes.iter_mut().zip(packed) {
            *code |= (byte >> (plane * BITS) & ((1 << BITS) - 1)) << low_bits;
        }
    }
}

/// Undoes [`split_planes`] or [`add_planes`], into the first `N` of `bytes`.
#[inline(always)]
pub(super) fn join_planes<const BITS: usize, const N: usize>(
    codes: &[u8],
    low_bits: usize,
    bytes: &mut [u8],
) {
    let mut packed = [0; N];
    for (plane, codes) in codes[..8 / BITS * N].as_chunks::<N>().0.iter().enumerate() {
        for (byte, code) in packed.iter_mut().zip(codes) {
            *byte |= (code >> low_bits & ((1 << BITS) - 1)) << (plane * BITS);
        }
    }
    bytes[..N].copy_from_slice(&packed);
}

/// Moves each of eight fields of `BITS` to a byte of its own.
#[inline(always)]
pub(super) const fn spread<const BITS: u32>(fields: u32) -> u64 {
    let eight = fields as u64;
    let fours = (eight | eight << (32 - 4 * BITS)) & (0x0000_0001_0000_0001 * ((1 << (4 * BITS)) - 1));
    let twos = (fours | fours << (16 - 2 * BITS)) & (0x0001_0001_0001_0001 * ((1 << (2 * BITS)) - 1));
    (twos | twos << (8 - BITS)) & (0x0101_0101_0101_0101 * ((1 << BITS) - 1))
}

/// [`spread`] for single bits. A look-up is quicker on vectors of 128 bits, which all machines have.
#[inline(always)]
pub(super) fn spread_bits(bits: u8) -> u64 {
    static SPREAD: [u64; 256] = {
        let (mut table, mut bits) = ([0; 256], 0);
        while bits < 256 {
            table[bits] = spread::<1>(bits as u32);
            bits += 1;
        }
        table
    };
    SPREAD[usize::from(bits)]
}

/// Sets each run of eight codes to the bytes of a word.
#[inline(always)]
pub(super) fn fill_eights(codes: &mut [u8], word: impl Fn(usize) -> u64) {
    for (run, codes) in codes.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        *codes = word(run).to_le_bytes();
    }
}
