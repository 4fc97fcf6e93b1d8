//! Tables of 16-bit entries, for looking up many at once.

use super::{MAX_LANES, Simd};

/// Entries that one byte permutation reads.
pub const PAGE: usize = 128;
const MAX_PAGES: usize = 16;
const PAIRS: usize = 8;

/// Indexes that are looked up together, so as to share the loads of the table.
pub type Halves<I> = [[<I as Simd>::Int; 2]; PAIRS];

#[repr(C, align(64))]
pub struct Table {
    /// For each page, its entries' low bytes and then their high bytes.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub pages: [[[u8; PAGE]; 2]; MAX_PAGES],
    /// A power of two of them, or none.
    pub entries: &'static [u16],
}

impl Table {
    pub const fn new(entries: &'static [u16]) -> Self {
        let (mut pages, mut index) = ([[[0; PAGE]; 2]; MAX_PAGES], 0);
        while index < entries.len() {
            let (page, within) = (index / PAGE, index % PAGE);
            [pages[page][0][within], pages[page][1][within]] = entries[index].to_le_bytes();
            index += 1;
        }
        Self { pages, entries }
    }

    #[inline(always)]
    pub fn look_up_one_by_one<I: Simd>(&self, simd: I, indexes: &mut Halves<I>) {
        let (vectors, mut lanes) = (indexes.as_flattened_mut(), [0; 2 * PAIRS * MAX_LANES]);
        for (index, &vector) in vectors.iter().enumerate() {
            simd.store_int(vector, &mut lanes[index * I::LANES..]);
        }
        for half in bytemuck::cast_slice_mut::<i32, u16>(&mut lanes[..vectors.len() * I::LANES]) {
            *half = self.entries[usize::from(*half) % self.entries.len()];
        }
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = simd.load_int(&lanes[index * I::LANES..]);
        }
    }
}
