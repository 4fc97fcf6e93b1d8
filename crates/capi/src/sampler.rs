//! From logits to a token.

use std::mem::MaybeUninit;

use chaski::Sampler;
use chaski::sampling::Draw;

use crate::args::{array, create, give, given};
use crate::model::ChaskiModel;
use crate::options::{ChaskiOptions, read};
use crate::status::{ChaskiStatus, free, invalid};

/// Settings for choosing tokens, with their seed. It holds no state.
pub struct ChaskiSampler(pub Sampler);

/// Makes a sampler, with the options of sampling.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_sampler_new(
    model: Option<&ChaskiModel>,
    options: Option<&ChaskiOptions>,
    sampler: Option<&mut MaybeUninit<*mut ChaskiSampler>>,
) -> ChaskiStatus {
    create(sampler, "sampler", || {
        let model = &given(model, "model")?.0;
        Ok(ChaskiSampler(model.sampler(read(options, |options| options.sampling(model))?)?))
    })
}

/// Chooses the token that follows `history`, whose first `prompt_count` tokens are the prompt. Give
/// the whole history: the penalties read its end, and its length keys the noise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_sample(
    sampler: Option<&ChaskiSampler>,
    logits: *const f32,
    logit_count: usize,
    history: *const u32,
    history_count: usize,
    prompt_count: usize,
    token: Option<&mut MaybeUninit<u32>>,
) -> ChaskiStatus {
    give(token, "token", || {
        if logit_count == 0 {
            return Err(invalid("there are no logits"));
        }
        if prompt_count > history_count {
            return Err(invalid("the prompt is longer than the history that holds it"));
        }
        let draw = Draw::after(array(history, history_count, "history")?, prompt_count);
        Ok(given(sampler, "sampler")?.0.sample(array(logits, logit_count, "logits")?, &draw)?.token)
    })
}

/// Frees a sampler.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_sampler_free(sampler: Option<Box<ChaskiSampler>>) {
    free(sampler);
}
