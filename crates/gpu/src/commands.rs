//! A list of dispatches and the table that they read, built on the host. It fuses row ops as they come.

use std::ops::Range;

use bytemuck::Pod;
use chaski_program::Rows;

use crate::kernels::{Kernel, SETTING_WORDS, THREADS};
use crate::records::{Record, RowOp, Stage};

/// One layer's part of the cache, ready to bind.
#[derive(Clone, PartialEq)]
pub struct Bound {
    pub group: wgpu::BindGroup,
    pub sharded: bool,
}

pub struct Dispatch {
    pub kernel: Kernel,
    /// The weights or the part of the cache that it needs.
    pub binding: Option<wgpu::BindGroup>,
    pub grid: [usize; 3],
    /// The first three are for the place of its first workgroup.
    pub settings: [u32; SETTING_WORDS],
    /// About how many multiply-adds it makes, if they can be many.
    pub macs: usize,
}

/// The rows that an op covers. Ops fuse only if these are the same rows of the same kind.
#[derive(Clone, PartialEq)]
pub struct Span {
    pub kind: Rows,
    pub rows: Range<usize>,
}

/// Row ops that have not been dispatched yet.
struct Pending {
    span: Span,
    cache: Option<Bound>,
    /// The code and address of each.
    ops: Vec<[u32; 2]>,
    /// The most equal parts that all of them can cut a row into.
    divisions: usize,
    widest: usize,
}

#[derive(Default)]
pub struct Commands {
    pub table: Vec<u32>,
    pub dispatches: Vec<Dispatch>,
    /// The floats of values and the units of operands that they need.
    pub values: usize,
    pub operands: usize,
    pending: Option<Pending>,
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl Commands {
    pub fn clear(&mut self) {
        self.table.clear();
        self.dispatches.clear();
        (self.values, self.operands, self.pending) = (0, 0, None);
    }

    /// Appends to the table, and gives the address.
    pub fn list<T: Pod>(&mut self, items: impl IntoIterator<Item = T>) -> u32 {
        let address = self.table.len();
        items.into_iter().for_each(|item| self.table.extend(bytemuck::cast_slice(&[item])));
        address as u32
    }

    pub fn numbers(&mut self, numbers: &[f32]) -> u32 {
        self.table.extend_from_slice(bytemuck::cast_slice(numbers));
        (self.table.len() - numbers.len()) as u32
    }

    /// Appends zeros to the table, for the caller to fill.
    pub fn room(&mut self, count: usize) -> (u32, &mut [f32]) {
        let address = self.table.len();
        self.table.resize(address + count, 0);
        (address as u32, bytemuck::cast_slice_mut(&mut self.table[address..]))
    }

    pub fn dispatch<R: Record>(
        &mut self,
        kernel: Kernel,
        binding: Option<&wgpu::BindGroup>,
        grid: [usize; 3],
        given: R,
    ) {
        self.end_stage();
        let mut settings = [0; SETTING_WORDS];
        settings[3..][..R::WORDS].copy_from_slice(bytemuck::cast_slice(&[given]));
        self.dispatches.push(Dispatch { kernel, binding: binding.cloned(), grid, settings, macs: 0 });
    }

    /// Says how many multiply-adds the last dispatch makes.
    pub fn cost(&mut self, macs: usize) {
        self.dispatches.last_mut().expect("a dispatch").macs = macs;
    }

    /// Adds an op whose rows of `width` fall into `divisions` equal parts, each of which reads and
    /// writes only the same part of the same row of any value.
    pub fn row_op(&mut self, span: &Span, width: usize, divisions: usize, op: impl RowOp) {
        self.cache_op(None, span, width, divisions, op);
    }

    /// Like [`Self::row_op`], for one that may need part of the cache.
    pub fn cache_op<R: RowOp>(
        &mut self,
        cache: Option<&Bound>,
        span: &Span,
        width: usize,
        divisions: usize,
        op: R,
    ) {
        let clashes = |pending: &Pending| {
            pending.span != *span || pending.cache.as_ref().zip(cache).is_some_and(|(old, new)| old != new)
        };
        if self.pending.as_ref().is_some_and(clashes) {
            self.end_stage();
        }
        let op = [R::CODE, self.list([op])];
        let empty = || Pending { span: span.clone(), cache: None, ops: Vec::new(), divisions, widest: 0 };
        let pending = self.pending.get_or_insert_with(empty);
        pending.cache = pending.cache.take().or_else(|| cache.cloned());
        pending.ops.push(op);
        pending.divisions = common_divisor(pending.divisions, divisions);
        pending.widest = pending.widest.max(width);
    }

    pub fn end_stage(&mut self) {
        let Some(Pending { span, cache, ops, divisions, widest }) = self.pending.take() else { return };
        // A few rows are cut finely to fill the device. Many fill it anyway.
        let narrowest = if span.rows.len() < 64 { THREADS } else { 16 * THREADS };
        let parts =
            (1..=widest / narrowest).rev().find(|parts| divisions.is_multiple_of(*parts)).unwrap_or(1);
        let stage = Stage {
            count: ops.len() as u32,
            ops: self.list(ops),
            first_row: span.rows.start as u32,
            parts: parts as u32,
        };
        let kernel = Kernel::Stage { sharded: cache.as_ref().is_some_and(|cache| cache.sharded) };
        self.dispatch(kernel, cache.as_ref().map(|cache| &cache.group), [parts, span.rows.len(), 1], stage);
    }
}
