//! Embeddings and ranks.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use chaski::{EmbedInput, EmbedRequest};

use crate::args::{Buffer, given, string, strings};
use crate::engine::ChaskiEngine;
use crate::options::{ChaskiOptions, read, read_adapted};
use crate::status::{ChaskiStatus, guard};

/// Embeds texts, with the options of an embedding, and gives their vectors one after another. By
/// default they take `count * embedding_width` numbers. Asking for the size does all the work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_embed(
    engine: Option<&ChaskiEngine>,
    texts: *const *const c_char,
    count: usize,
    options: Option<&ChaskiOptions>,
    vectors: *mut f32,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    guard(|| {
        let buffer = Buffer::new(vectors, capacity, needed, "vectors")?;
        let inputs = strings(texts, count, "texts")?.into_iter().map(EmbedInput::from).collect();
        let (request, adapters) = read_adapted(options, |options| options.embed_request(inputs))?;
        let embeddings = given(engine, "engine")?.0.embed(EmbedRequest { adapters, ..request })?.wait()?;
        buffer.fill(&Vec::from_iter(embeddings.into_iter().flat_map(|embedding| embedding.values)))
    })
}

/// Gives each of `count` documents its raw score against a query. Its one option is "truncate".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_rerank(
    engine: Option<&ChaskiEngine>,
    query: *const c_char,
    documents: *const *const c_char,
    count: usize,
    options: Option<&ChaskiOptions>,
    scores: *mut f32,
) -> ChaskiStatus {
    guard(|| {
        let mut needed = MaybeUninit::uninit();
        let buffer = Buffer::new(scores, count, Some(&mut needed), "scores")?;
        let (query, documents) = (string(query, "query")?, strings(documents, count, "documents")?);
        let truncate = read(options, |options| options.get("truncate"))? == Some(true);
        let ranks = given(engine, "engine")?.0.rerank(query, &documents, truncate)?.wait()?;
        buffer.fill(&Vec::from_iter(ranks.iter().map(|rank| rank.values[0])))
    })
}
