//! What cannot be tested from C. `tests/run` does the rest.

use std::ffi::CStr;
use std::path::Path;

use crate::args::field;
use crate::status::{ChaskiStatus, chaski_last_error, guard};

#[test]
fn the_committed_header_is_what_cbindgen_writes() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs")).generate();
    let (mut fresh, path) = (Vec::new(), root.join("include/chaski.h"));
    bindings.unwrap().write(&mut fresh);
    if std::env::var_os("CHASKI_BLESS").is_some() {
        std::fs::write(&path, &fresh).unwrap();
    }
    let (committed, fresh) = (std::fs::read_to_string(path).unwrap(), String::from_utf8(fresh).unwrap());
    assert!(committed.lines().eq(fresh.lines()), "renew it: CHASKI_BLESS=1 cargo test -p chaski-capi");
}

#[test]
fn a_panic_becomes_a_status_and_a_message() {
    assert_eq!(guard(|| panic!("a\0bug")), ChaskiStatus::CHASKI_FAILED);
    // SAFETY: the message lasts until the next failure.
    let message = unsafe { CStr::from_ptr(chaski_last_error()) };
    assert_eq!(message, c"the request failed unexpectedly: a\\0bug");
}

#[test]
fn a_long_name_is_cut_between_characters() {
    assert_eq!(field::<4>("abñ").map(|letter| letter.to_ne_bytes()[0]), *b"ab\0\0");
}
