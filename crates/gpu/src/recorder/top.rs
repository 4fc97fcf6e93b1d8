//! Choosing each row's best logits on the device.

use std::ops::Range;

use chaski_program::{Ranked, Top, Value};

use super::Recorder;
use crate::kernels::{CANDIDATES, Kernel};
use crate::records::Choosing;

/// The candidates that a row has after each round.
fn rounds(top: Top) -> impl Iterator<Item = usize> {
    let kept = move |count: usize| count.div_ceil(CANDIDATES) * top.count;
    std::iter::successors(Some(kept(top.among)), move |&count| (count > top.count).then(|| kept(count)))
}

/// The units of operands that a row needs.
pub fn top_units(top: Top) -> usize {
    rounds(top).sum()
}

/// Undoes the kernel's `ordered`.
pub fn decode_ranked(&[ordered, token, ..]: &[u32; 4]) -> Ranked {
    Ranked { token, logit: f32::from_bits(if ordered >> 31 == 1 { ordered ^ 1 << 31 } else { !ordered }) }
}

impl Recorder<'_> {
    /// Gives the units of operands that will hold the results, one each.
    pub fn top(&mut self, logits: Value, top: Top) -> Range<usize> {
        let rows = self.step.logits;
        let mut choosing = Choosing {
            is_first: 1,
            source: self.at(logits),
            source_stride: self.width(logits) as u32,
            count: top.among as u32,
            kept: top.count as u32,
            ..Choosing::default()
        };
        let mut result = 0..0;
        for count in rounds(top) {
            result = result.end..result.end + rows * count;
            (choosing.result, choosing.result_stride) = (result.start as u32, count as u32);
            self.commands.dispatch(Kernel::Top, None, [count / top.count, rows, 1], choosing);
            let count = count as u32;
            choosing =
                Choosing { is_first: 0, source: choosing.result, source_stride: count, count, ..choosing };
        }
        self.commands.operands = self.commands.operands.max(result.end);
        result
    }
}
