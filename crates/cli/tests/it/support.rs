//! Running the binary, and finding twins.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

pub fn twin_file(name: &str, file: &str) -> String {
    format!("{}/../../tests/twins/{name}/{file}", env!("CARGO_MANIFEST_DIR"))
}

pub fn twin(name: &str) -> String {
    twin_file(name, "model.gguf")
}

/// What transformers made of a twin.
pub fn expected(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(twin_file(name, "expected.json")).unwrap()).unwrap()
}

pub fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// The binary, with no way to the network, the user's caches or a GPU.
pub fn chaski(words: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chaski"));
    command.args(words).env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", env!("CARGO_TARGET_TMPDIR"));
    command.env_remove("CHASKI_LOG").env("CHASKI_DEVICE", "cpu");
    // Without this, Mesa's drivers complain on standard error.
    command.env("XDG_RUNTIME_DIR", env!("CARGO_TARGET_TMPDIR"));
    command
}

pub trait Run {
    fn given(&mut self, input: impl AsRef<[u8]>) -> Output;

    /// Standard output and standard error of a run that succeeds.
    fn streams(&mut self, input: impl AsRef<[u8]>) -> (String, String) {
        let Output { status, stdout, stderr } = self.given(input);
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(status.success(), "{stderr}");
        (String::from_utf8(stdout).unwrap(), stderr)
    }

    fn prints(&mut self, input: impl AsRef<[u8]>) -> String {
        self.streams(input).0
    }

    fn json(&mut self, input: impl AsRef<[u8]>) -> Value {
        serde_json::from_str(&self.prints(input)).unwrap()
    }

    /// Checks that it fails with one line, which holds each of `causes`.
    #[track_caller]
    fn refuses(&mut self, input: impl AsRef<[u8]>, causes: &[&str]) {
        let Output { status, stderr, .. } = self.given(input);
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
        assert!(
            stderr.starts_with("error: ") && causes.iter().all(|cause| stderr.contains(cause)),
            "{stderr}"
        );
    }
}

impl Run for Command {
    fn given(&mut self, input: impl AsRef<[u8]>) -> Output {
        let mut child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // It may refuse before it reads.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        child.wait_with_output().unwrap()
    }
}

/// A text of whole lines, as editors on various systems save it.
pub fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    vec![
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        windows.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}
