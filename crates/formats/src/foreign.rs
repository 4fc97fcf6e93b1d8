//! Recognising what people mistake for a model file.

/// How many leading bytes [`describe`] needs.
pub(crate) const PREFIX_BYTES: usize = 64;

/// What a file that starts with `prefix` is instead of a model, to follow its path.
pub(crate) fn describe(prefix: &[u8]) -> Option<&'static str> {
    let text = prefix.trim_ascii_start().to_ascii_lowercase();
    let starts = |bytes: &[u8], options: &[&[u8]]| options.iter().any(|option| bytes.starts_with(option));
    Some(if text.starts_with(b"version https://git-lfs") {
        "is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
    } else if starts(&text, &[b"<!doctype", b"<html", b"<?xml", b"<head"]) {
        "is a web page, not a model; download it again from a direct link"
    } else if starts(prefix, &[b"lmgg", b"fmgg", b"tjgg", b"algg"]) {
        "is in the old GGML format, which GGUF replaced; download or convert the model again"
    } else if starts(prefix, &[b"PK\x03\x04", b"\x80\x02\x8a"]) {
        "is a zip archive or a PyTorch checkpoint; only GGUF and safetensors weights can be read"
    } else if prefix.len() >= 8 && prefix.iter().all(|&byte| byte == 0) {
        "starts with zeros, as a download that never finished does; download it again"
    } else {
        return None;
    })
}
