//! File mapping and links: the crate's only `unsafe`, and all of it that differs between systems.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
#[cfg(unix)]
pub(crate) use std::os::unix::fs::symlink as symlink_file;
#[cfg(windows)]
pub(crate) use std::os::windows::fs::symlink_file;

/// A whole file, mapped read-only.
pub(crate) struct Mapping(memmap2::Mmap);

impl Mapping {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes stay valid unless another program rewrites the file in place, which no
        // mapping can prevent. `OpenOptions::mmap` says so and offers plain reads instead.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Drops the pages around `range` from the resident set; reading them again maps them again.
    #[cfg(unix)]
    pub fn release(&self, range: Range<usize>) {
        // One fault also maps its neighbours, up to a huge page of them. Dropping only `range` would
        // leave those behind each time that a read follows a release.
        const FAULT_REACH: usize = 2 << 20;
        let base = self.0.as_ptr().addr();
        let start = ((base + range.start) / FAULT_REACH * FAULT_REACH).saturating_sub(base);
        let end = ((base + range.end).next_multiple_of(FAULT_REACH) - base).min(self.0.len());
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the mapping is read-only and backed by the file, so its contents do not change.
        // A refusal (of locked pages, say) only leaves them resident.
        let _ = unsafe { self.0.unchecked_advise_range(advice, start, end - start) };
    }

    /// Windows trims clean file pages from the working set by itself.
    #[cfg(not(unix))]
    pub fn release(&self, _range: Range<usize>) {}
}
