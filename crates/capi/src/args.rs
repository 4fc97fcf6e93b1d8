//! C's arguments and results, checked as far as they can be.
//!
//! The unsafe functions need a pointer that is null, or valid for its count while the call lasts.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::path::Path;

use crate::status::{ChaskiStatus, Failure, Result, guard, invalid};

/// The caller's pointer for its callback.
#[derive(Clone, Copy)]
pub struct UserData(*mut c_void);

// SAFETY: we only hand it back, and the header says on which threads.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub fn get(self) -> *mut c_void {
        self.0
    }
}

pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format_args!("{name} is NULL")))
}

/// Runs the body of a C function that gives a value.
pub fn give<T>(
    out: Option<&mut MaybeUninit<T>>,
    name: &str,
    body: impl FnOnce() -> Result<T>,
) -> ChaskiStatus {
    guard(|| {
        given(out, name)?.write(body()?);
        Ok(())
    })
}

/// Runs the body of a C function that makes a handle.
pub fn create<T>(
    out: Option<&mut MaybeUninit<*mut T>>,
    name: &str,
    body: impl FnOnce() -> Result<T>,
) -> ChaskiStatus {
    guard(|| {
        let place = given(out, name)?.write(std::ptr::null_mut());
        *place = Box::into_raw(Box::new(body()?));
        Ok(())
    })
}

pub unsafe fn array<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(items, count, name)?;
    Ok(std::slice::from_raw_parts(items, count))
}

fn check_array<T>(items: *const T, count: usize, name: &str) -> Result {
    given((!items.is_null()).then_some(()), name)?;
    // Such a count is usually a negative number, converted.
    if count > isize::MAX.unsigned_abs() / size_of::<T>() {
        return Err(invalid(format_args!("{name} cannot have {count} items")));
    }
    if items.is_aligned() { Ok(()) } else { Err(invalid(format_args!("{name} is not aligned"))) }
}

unsafe fn terminated<'a>(text: *const c_char, name: &str) -> Result<&'a [u8]> {
    given((!text.is_null()).then(|| CStr::from_ptr(text).to_bytes()), name)
}

pub fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|error| invalid(format_args!("{name} is not UTF-8: {error}")))
}

pub unsafe fn string<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    utf8(terminated(text, name)?, name)
}

pub unsafe fn strings<'a>(texts: *const *const c_char, count: usize, name: &str) -> Result<Vec<&'a str>> {
    let texts = array(texts, count, name)?.iter().enumerate();
    texts.map(|(index, &text)| string(text, &format!("{name}[{index}]"))).collect()
}

pub unsafe fn file_path<'a>(path: *const c_char) -> Result<&'a Path> {
    #[cfg(unix)]
    let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(terminated(path, "path")?);
    #[cfg(not(unix))]
    let path = string(path, "path")?;
    Ok(Path::new(path))
}

/// The caller's buffer, and its place for the size that is needed.
pub struct Buffer<'a, T> {
    room: &'a mut [MaybeUninit<T>],
    needed: &'a mut usize,
}

impl<'a, T: Copy> Buffer<'a, T> {
    pub unsafe fn new(
        items: *mut T,
        capacity: usize,
        needed: Option<&'a mut MaybeUninit<usize>>,
        name: &str,
    ) -> Result<Self> {
        let needed = given(needed, "needed")?.write(0);
        if capacity == 0 {
            return Ok(Self { room: &mut [], needed });
        }
        check_array(items, capacity, name)?;
        Ok(Self { room: std::slice::from_raw_parts_mut(items.cast(), capacity), needed })
    }

    /// Its first `count` places.
    pub fn take(self, count: usize) -> Result<&'a mut [MaybeUninit<T>]> {
        *self.needed = count;
        let capacity = self.room.len();
        let short = || format!("the buffer holds {capacity} items, and {count} are needed");
        self.room.get_mut(..count).ok_or_else(|| Failure(ChaskiStatus::CHASKI_SHORT_BUFFER, short()))
    }

    pub fn fill(self, items: &[T]) -> Result {
        self.take(items.len())?.write_copy_of_slice(items);
        Ok(())
    }
}

impl Buffer<'_, u8> {
    pub fn fill_text(self, text: String) -> Result {
        self.fill((text + "\0").as_bytes())
    }
}

/// A text for a field of fixed size, cut between characters if need be.
pub fn field<const N: usize>(text: &str) -> [c_char; N] {
    let kept = &text.as_bytes()[..text.floor_char_boundary(N - 1)];
    std::array::from_fn(|index| kept.get(index).map_or(0, |&byte| byte as c_char))
}
