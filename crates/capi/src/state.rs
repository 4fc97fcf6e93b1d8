//! Saving and restoring a context.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use chaski::StatePart;

use crate::args::{Buffer, array, file_path};
use crate::context::{ChaskiContext, hold};
use crate::status::{ChaskiStatus, guard};

/// Saves a context's tokens and cache. Asking for the size is cheap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_state_save(
    context: Option<&ChaskiContext>,
    bytes: *mut c_void,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    guard(|| {
        let buffer = Buffer::<u8>::new(bytes.cast(), capacity, needed, "bytes")?;
        let context = &hold(context)?.context;
        let room = buffer.take(context.state_size(StatePart::All)?)?;
        // A writer takes only bytes that are initialised.
        room.fill(MaybeUninit::new(0));
        Ok(context.write_state(StatePart::All, room.assume_init_mut())?)
    })
}

/// Restores what was saved with the same model, adapters, "kv" and instruction set, and ends any
/// steps. Other bytes are refused, and change nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_state_restore(
    context: Option<&ChaskiContext>,
    bytes: *const c_void,
    count: usize,
) -> ChaskiStatus {
    guard(|| {
        let bytes: &[u8] = array(bytes.cast(), count, "bytes")?;
        hold(context)?.change(|context| context.read_state(StatePart::All, bytes))
    })
}

/// Saves to a file, which then holds the old state or the new, whatever happens meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_state_save_file(
    context: Option<&ChaskiContext>,
    path: *const c_char,
) -> ChaskiStatus {
    guard(|| Ok(hold(context)?.context.save_state(StatePart::All, file_path(path)?)?))
}

/// Restores from a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_state_restore_file(
    context: Option<&ChaskiContext>,
    path: *const c_char,
) -> ChaskiStatus {
    guard(|| {
        let path = file_path(path)?;
        hold(context)?.change(|context| context.load_state(StatePart::All, path))
    })
}
