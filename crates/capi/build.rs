//! Gives the shared library its name, and hides the C interfaces of our dependencies.

fn main() {
    let flags: &[&str] = match std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default().as_str() {
        // llguidance's `llg_` functions would clash with a program's own copy of them.
        "linux" | "android" => &["--exclude-libs,ALL", "-soname,libchaski.so"],
        "macos" => &["-install_name,@rpath/libchaski.dylib"],
        _ => &[],
    };
    flags.iter().for_each(|flag| println!("cargo::rustc-link-arg-cdylib=-Wl,{flag}"));
    println!("cargo::rerun-if-changed=build.rs");
}
