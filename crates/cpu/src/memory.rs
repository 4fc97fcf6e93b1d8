//! Large allocations, and views of them that threads fill together.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};

/// Bytes in a cache line.
pub const LINE: usize = 64;
/// How far ahead a stream is asked for. Much nearer, and the hardware's own prefetcher is upset.
pub const PREFETCH_DISTANCE: usize = 8192;
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory that costs nothing until it is touched, and goes back to the system when dropped.
pub struct Region {
    map: MmapRaw,
    start: usize,
    len: usize,
}

impl Region {
    pub fn new(len: usize) -> io::Result<Self> {
        let alignment = if len >= HUGE_PAGE { HUGE_PAGE } else { LINE };
        let map = MmapRaw::from(MmapMut::map_anon(len.saturating_add(alignment))?);
        let start = map.as_ptr().align_offset(alignment);
        #[cfg(target_os = "linux")]
        if len >= HUGE_PAGE {
            // Only a hint, which kernels without huge pages refuse.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, len / HUGE_PAGE * HUGE_PAGE);
        }
        Ok(Self { map, start, len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Keeps it out of swap.
    pub fn lock(&self) -> io::Result<()> {
        #[cfg(unix)]
        return self.map.lock();
        #[cfg(not(unix))]
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn view<T: Pod>(&self) -> View<T> {
        View { start: self.map.as_mut_ptr().wrapping_add(self.start).cast(), len: self.len / size_of::<T>() }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: whoever writes through a view promises that nobody reads meanwhile.
        unsafe { self.view().get() }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the region is borrowed exclusively.
        unsafe { self.view().get_mut() }
    }
}

/// A slice without a lifetime, whose users agree among themselves on who touches which part.
pub struct View<T> {
    start: *mut T,
    len: usize,
}

// Deriving these would ask the same of `T`.
impl<T> Copy for View<T> {}
impl<T> Clone for View<T> {
    fn clone(&self) -> Self {
        *self
    }
}

// SAFETY: every access is an unsafe call, whose caller rules out races.
unsafe impl<T: Send> Send for View<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for View<T> {}

impl<T> View<T> {
    pub fn of(slice: &mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len() }
    }

    /// A view that must only be read.
    pub fn of_constant(slice: &[T]) -> Self {
        Self { start: slice.as_ptr().cast_mut(), len: slice.len() }
    }

    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "a part outside its view");
        Self { start: self.start.wrapping_add(range.start), len: range.len() }
    }

    /// The `len` items from `start` on.
    #[inline(always)]
    pub fn at(self, start: usize, len: usize) -> Self {
        self.part(start..start + len)
    }

    /// Row `index`, if rows have `width` items.
    #[inline(always)]
    pub fn row(self, index: usize, width: usize) -> Self {
        self.at(index * width, width)
    }

    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn address(self) -> *const u8 {
        self.start.cast()
    }

    /// # Safety
    /// The memory lives, and nobody writes these items, while the result is in use.
    #[inline(always)]
    pub unsafe fn get<'a>(self) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// # Safety
    /// The memory lives, and nobody else touches these items, while the result is in use.
    #[inline(always)]
    pub unsafe fn get_mut<'a>(self) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T: Pod> View<T> {
    /// Writes `items` at intervals of `stride`, without claiming what lies between them.
    ///
    /// # Safety
    /// The memory lives, and nobody else touches those places.
    #[inline(always)]
    pub unsafe fn scatter(self, stride: usize, items: &[T]) {
        assert!(items.len() * stride < self.len + stride);
        for (index, &item) in items.iter().enumerate() {
            // SAFETY: the caller's promise, and the check above.
            unsafe { self.start.add(index * stride).write(item) };
        }
    }

    #[inline(always)]
    pub fn cast<U: Pod>(self) -> View<U> {
        assert!(self.start.cast::<U>().is_aligned());
        View { start: self.start.cast(), len: self.len * size_of::<T>() / size_of::<U>() }
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; 16]);

/// Lends this thread's working memory, as line-aligned pieces with stale contents. Not re-entrant.
pub fn with_scratch<const N: usize, R>(lens: [usize; N], body: impl FnOnce([&mut [f32]; N]) -> R) -> R {
    thread_local!(static SCRATCH: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) });
    SCRATCH.with_borrow_mut(|lines| {
        let needed = lens.iter().map(|len| len.div_ceil(16)).sum();
        if lines.len() < needed {
            lines.resize(needed, Line([0.0; 16]));
        }
        // SAFETY: a line is exactly 16 floats.
        let mut rest = unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), 16 * needed) };
        body(lens.map(|len| {
            &mut rest.split_off_mut(..len.next_multiple_of(16)).expect("it was grown to fit")[..len]
        }))
    })
}
