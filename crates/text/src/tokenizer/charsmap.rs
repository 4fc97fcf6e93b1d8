//! Checks SentencePiece's precompiled normaliser, whose reader trusts every offset in it.

use crate::{Error, Result};

const LEAF: u32 = 1 << 31;
const HAS_LEAF: u32 = 1 << 8;
const WIDE_OFFSET: u32 = 1 << 9;
/// A node's children all lie in one block of this many units.
const BLOCK: usize = 256;

/// The map is a length, a double-array trie (darts-clone's layout), and the replacement strings.
pub(super) fn check(map: &[u8]) -> Result<()> {
    is_sound(map)
        .filter(|&sound| sound)
        .map(drop)
        .ok_or_else(|| Error::bad_tokenizer("its character map is damaged"))
}

fn is_sound(map: &[u8]) -> Option<bool> {
    let (length, rest) = map.split_first_chunk()?;
    let (trie, strings) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let strings = str::from_utf8(strings).ok()?;
    let units: Vec<u32> = trie.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let node_is_sound = |(index, &unit): (usize, &u32)| {
        let offset = ((unit >> 10) as usize) << if unit & WIDE_OFFSET == 0 { 0 } else { 8 };
        let starts_string = |leaf: u32| strings.is_char_boundary((leaf & !LEAF) as usize);
        (unit & LEAF != 0 && index > 0)
            || units.get(index ^ offset).is_some_and(|&leaf| unit & HAS_LEAF == 0 || starts_string(leaf))
    };
    Some(
        !units.is_empty()
            && trie.len().is_multiple_of(4 * BLOCK)
            && units.iter().enumerate().all(node_is_sound),
    )
}
