//! Saved state is refused and changes nothing, or is restored and can go on.
#![no_main]

use std::io::{self, Read};
use std::sync::LazyLock;

use chaski::{Batch, Context, Model, Output, StatePart};
use chaski_fuzz::Frame;
use xxhash_rust::xxh3::Xxh3;

const PARTS: [StatePart; 3] = [StatePart::All, StatePart::Sequence(1), StatePart::Recent(1)];

struct Case {
    model: Model,
    whole: Vec<u8>,
    frames: [Frame; 3],
}

static CASES: LazyLock<[Case; 3]> = LazyLock::new(|| {
    ["llama", "gemma4", "qwen35"].map(|name| {
        let model = chaski_fuzz::twin(name);
        let mut context = Context::new(&model).unwrap();
        context.evaluate(0, 0, &[9; 66]).unwrap();
        context.fork(0, 1).unwrap();
        context.evaluate(1, 66, &[10; 3]).unwrap();
        let frames = PARTS.map(|part| Frame::of(&context.state_bytes(part).unwrap()));
        Case { whole: context.state_bytes(StatePart::All).unwrap(), frames, model }
    })
});

/// A frame, then zeros for as many cells as are wanted, then the right checksum.
struct Endless {
    frame: io::Cursor<Vec<u8>>,
    hash: Xxh3,
}

impl Read for Endless {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut len = self.frame.read(bytes)?;
        if len == 0 {
            len = bytes.len();
            match <&mut [u8; 8]>::try_from(&mut *bytes) {
                Ok(checksum) => *checksum = self.hash.digest().to_le_bytes(),
                Err(_) => bytes.fill(0),
            }
        }
        self.hash.update(&bytes[..len]);
        Ok(len)
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, edits)) = input.split_first() else { return };
    let (case, part) = (&CASES[usize::from(choice) % 3], usize::from(choice) / 3 % 3);
    let mut context = Context::new(&case.model).unwrap();
    context.read_state(StatePart::All, &case.whole[..]).unwrap();
    let source = Endless { frame: io::Cursor::new(case.frames[part].edited(edits)), hash: Xxh3::new() };
    if context.read_state(PARTS[part], source).is_err() {
        return assert!(context.state_bytes(StatePart::All).unwrap() == case.whole);
    }
    let saved = context.state_bytes(StatePart::All).unwrap();
    context.read_state(StatePart::All, &saved[..]).unwrap();
    for sequence in context.sequences().collect::<Vec<_>>() {
        // Some models run their tokens again for this.
        let _ = context.truncate(sequence, 5);
        let mut batch = Batch::new();
        batch.extend(sequence, &[11], Output::Last);
        let _ = context.decode(&batch);
    }
});
