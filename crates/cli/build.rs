//! Gives the main thread on Windows the 8 MiB of stack that it has elsewhere, in place of 1 MiB.
//! Chat templates and schemas recurse on it.

use std::env::var;

fn main() {
    const STACK: usize = 8 << 20;
    match (var("CARGO_CFG_TARGET_OS").as_deref(), var("CARGO_CFG_TARGET_ENV").as_deref()) {
        (Ok("windows"), Ok("msvc")) => println!("cargo::rustc-link-arg-bins=/STACK:{STACK}"),
        (Ok("windows"), _) => println!("cargo::rustc-link-arg-bins=-Wl,--stack,{STACK}"),
        _ => {}
    }
    println!("cargo::rerun-if-changed=build.rs");
}
