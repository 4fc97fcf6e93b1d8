use chaski_text::{Chunk, TextStream};
use proptest::prelude::*;

use crate::support::*;

const NO_STOPS: [&str; 0] = [];

fn join<'a>(mut stream: TextStream, parts: impl IntoIterator<Item = &'a [u8]>) -> Chunk {
    let mut chunks: Vec<_> = parts.into_iter().map(|part| stream.push(part)).collect();
    chunks.push(stream.finish());
    let text = chunks.iter().map(|chunk| chunk.text.as_str()).collect();
    Chunk { text, stop: chunks.into_iter().find_map(|chunk| chunk.stop) }
}

#[test]
fn a_stop_string_may_span_tokens() {
    let tokens = ["red", " green", " blue"].map(str::as_bytes);
    let stopped = Chunk { text: "red gr".into(), stop: Some("een bl".into()) };
    assert_eq!(join(TextStream::new(["een bl"]), tokens), stopped);
    assert_eq!(
        join(TextStream::new(["blue sky", ""]), tokens),
        Chunk { text: "red green blue".into(), stop: None }
    );
}

#[test]
fn only_a_possible_stop_or_part_of_a_character_is_held_back() {
    let mut stream = TextStream::new(["abc"]);
    let parts: [&[u8]; 6] = [b"xab", b"ab", b"x\xF0\x9F", b"\xA6\x99", b"\xFF", b"a\xF0"];
    assert_eq!(parts.map(|part| stream.push(part).text), ["x", "ab", "abx", "🦙", "\u{FFFD}", ""]);
    assert_eq!(stream.finish().text, "a\u{FFFD}");
}

#[test]
fn a_leading_space_is_dropped_only_at_the_start_of_a_sentencepiece_text() {
    for (name, text, reply) in
        [("sentencepiece.gguf", "the world", "the world"), ("smollm", " the world", " the world")]
    {
        let tokenizer = tiny(name);
        let ids = tokenizer.encode(text, PARSE).unwrap();
        let read = |stream| join(stream, ids.iter().map(|&id| tokenizer.token_bytes(id))).text;
        let after =
            |prompt| tokenizer.continuation_stream(&tokenizer.encode(prompt, FULL).unwrap(), NO_STOPS);
        assert_eq!(read(tokenizer.reply_stream(NO_STOPS)), reply);
        assert_eq!(read(after("")), reply);
        assert_eq!(read(after("Hello")), " the world");
    }
}

/// Reads the whole text a character at a time, until it ends with a stop string.
fn unstreamed(bytes: &[u8], stops: &[String]) -> Chunk {
    let mut text = String::new();
    for c in String::from_utf8_lossy(bytes).chars() {
        text.push(c);
        if let Some(stop) = stops.iter().filter(|stop| text.ends_with(*stop)).max_by_key(|stop| stop.len()) {
            text.truncate(text.len() - stop.len());
            return Chunk { text, stop: Some(stop.clone()) };
        }
    }
    Chunk { text, stop: None }
}

const PARTS: &[&[u8]] = &["a".as_bytes(), b"b", "é".as_bytes(), "🦙".as_bytes(), b"\xF0\x9F", b"\x80"];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn chunks_join_to_the_unstreamed_text(
        parts in prop::collection::vec(prop::sample::select(PARTS), 0..24),
        stops in prop::collection::vec("[abé🦙\u{FFFD}]{2,4}", 0..3),
        size in 1..9usize,
    ) {
        let bytes = parts.concat();
        prop_assert_eq!(join(TextStream::new(&stops), bytes.chunks(size)), unstreamed(&bytes, &stops));
    }
}
