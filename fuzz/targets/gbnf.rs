//! A grammar is refused, or each token that its mask allows can be taken, and taken back.
#![no_main]

use std::sync::LazyLock;

use chaski::formats::ModelFiles;
use chaski::text::{Constraint, Grammar, Tokenizer};

static TOKENIZER: LazyLock<Tokenizer> =
    LazyLock::new(|| Tokenizer::load(&ModelFiles::open(chaski_fuzz::twin_path("llama")).unwrap()).unwrap());

libfuzzer_sys::fuzz_target!(|source: &str| {
    let Ok(mut constraint) = Constraint::new(&TOKENIZER, &Grammar::Gbnf(source.into())) else { return };
    let mut taken = 0;
    for byte in source.bytes().rev().take(6) {
        // A grammar may lead to where it is too costly, or where no token goes on.
        let Ok(mask) = constraint.mask() else { return };
        let allowed: Vec<_> = mask.iter().collect();
        let token = allowed[usize::from(byte) % allowed.len()];
        if TOKENIZER.is_end(token) {
            break;
        }
        assert_eq!(constraint.accepts(&[token]), 1);
        if constraint.consume(token).is_err() {
            return;
        }
        taken += 1;
    }
    constraint.rollback(taken).unwrap();
});
