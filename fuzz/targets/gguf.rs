//! A GGUF header is refused, or makes a program, a tokenizer and a template that work.
#![no_main]

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use chaski::formats::Mix;
use chaski::text::{Chat, ChatTemplate, Encode, Message, Tokenizer};
use chaski::{Conversion, ModelInfo};
use tempfile::NamedTempFile;

/// More than any twin's weights, which here are all zero.
const WEIGHT_BYTES: u64 = 1 << 20;

static SCRATCH: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|header: &[u8]| {
    let mut file = File::create(SCRATCH.path()).unwrap();
    file.write_all(header).and_then(|()| file.set_len(header.len() as u64 + WEIGHT_BYTES)).unwrap();
    let Ok(info) = ModelInfo::open(SCRATCH.path()) else { return };
    let _ = Conversion::new(info.files()).and_then(|conversion| conversion.to(Mix::Q4_K_M));
    let Ok(tokenizer) = Tokenizer::load(info.files()) else { return };
    let options = Encode { add_special: true, parse_special: true };
    if let Ok(ids) = tokenizer.encode("The runner's  3 ñawi 🦙<|im_end|>\n", options) {
        tokenizer.decode(&ids);
    }
    if let Ok(Some(template)) = ChatTemplate::load(info.files()) {
        let _ = template.encode(&tokenizer, &Chat::new([Message::user("Go")]));
    }
});
