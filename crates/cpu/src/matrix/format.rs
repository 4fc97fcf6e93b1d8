//! What the kernels know of a quantised type.

use std::marker::PhantomData;

use chaski_formats::WeightType;
use chaski_formats::quant::{self, Coding};

use super::codes::{Codes, Entries, STEP, STEP_WORDS, Words};
use super::fields::VectorFields;
use super::pairing;
use super::scales::Scales;
use crate::simd::{Levels, Simd, Table};

/// The type at index `TYPE` of [`WeightType::ALL`], stored as codes `C` and scales `S`.
pub struct Packed<const TYPE: usize, C, S>(PhantomData<(C, S)>);

impl<const TYPE: usize, C: Codes, S: Scales> Format for Packed<TYPE, C, S> {
    type Codes = C;
    type Scales = S;
    const TYPE: WeightType = WeightType::ALL[TYPE];
}

pub trait Format: Sync + 'static {
    type Codes: Codes;
    type Scales: Scales;
    const TYPE: WeightType;

    const CODING: &'static Coding = Self::TYPE.coding().expect("a quantised type");
    const BLOCK: usize = Self::TYPE.block_weights();
    /// Columns that are summed before they are scaled.
    const GROUP: usize = if Self::CODING.group < STEP { Self::CODING.group } else { STEP };
    const STEPS: usize = Self::BLOCK / STEP;
    const STEP_GROUPS: usize = STEP / Self::GROUP;
    /// Packed bytes of a row for each block: its scales, and then its codes.
    const BYTES: usize = Self::Scales::BYTES + Self::Codes::BYTES * Self::BLOCK / 256;

    /// The range of what [`Self::weights`] gives.
    const LEVELS: Levels = match Self::CODING.levels {
        quant::Levels::Linear { center } => Levels { max: Self::Codes::MAX, center },
        quant::Levels::Table(table) => levels_of(table),
    };
    /// The unsigned byte that each code stands for, unless that is the code itself.
    const TABLE: Option<[u8; 16]> = match Self::CODING.levels {
        quant::Levels::Linear { .. } => None,
        quant::Levels::Table(table) => Some(raised(table, Self::LEVELS.center)),
    };
    const CODEBOOK: &'static Table = &Table::new(match Self::CODING.codebook {
        Some(codebook) => codebook.entries,
        None => &[],
    });

    /// Which of a block's float scales a group has.
    #[inline(always)]
    fn scale_of(group: usize) -> usize {
        if Self::Scales::EACH_GROUP { group } else { 0 }
    }

    #[inline(always)]
    fn look_up<I: Simd>(fields: VectorFields<I>, entries: &mut Entries<I>) {
        Self::Codes::look_up(fields, Self::Scales::BYTES, Self::CODEBOOK, entries);
    }

    /// One step of a block, as an unsigned byte for each column.
    #[inline(always)]
    fn weights<I: Simd>(fields: VectorFields<I>, entries: &Entries<I>, step: usize) -> Words<I> {
        let mut words = Self::Codes::unpack(fields, Self::Scales::BYTES, step, entries);
        if let Some(table) = &Self::TABLE {
            for word in 0..STEP_WORDS {
                words[word] = fields.simd.look_up_bytes(table, words[word]);
            }
        }
        words
    }
}

const fn levels_of(table: &[i8]) -> Levels {
    let (mut reach, mut code) = (0, 0);
    while code < table.len() {
        if table[code].unsigned_abs() > reach {
            reach = table[code].unsigned_abs();
        }
        code += 1;
    }
    let narrow = Levels { max: reach.saturating_mul(2), center: reach };
    if pairing::suits(narrow) { narrow } else { Levels { max: u8::MAX, center: 128 } }
}

const fn raised(table: &[i8], center: u8) -> [u8; 16] {
    let (mut bytes, mut code) = ([center; 16], 0);
    while code < table.len() {
        bytes[code] = center.wrapping_add_signed(table[code]);
        code += 1;
    }
    bytes
}
