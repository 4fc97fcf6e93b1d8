//! `/v1/completions`.

use std::collections::BTreeMap;

use chaski::text::Tokenizer;
use chaski::{Logprobs, Token};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Common, Envelope, Kind, close_stream, finish_reason};
use crate::app::Call;
use crate::error::{ApiError, Result};
use crate::generation::{Generation, Infill, Input, Job, Part, Update};
use crate::http::{Answer, Encoder, Frames, named_errors, respond};
use crate::limits;
use crate::protocols::render::{self, Rendered};
use crate::protocols::reports::{character_spans, finite};
use crate::protocols::shapes::{Prompts, refuse};

const KIND: Kind = ("cmpl", "text_completion");
const DEFAULT_MAX_TOKENS: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub(super) struct CompletionRequest {
    prompt: Option<Prompts>,
    /// The text after the gap to fill.
    suffix: Option<String>,
    /// Puts the prompt, and its log-probabilities, before the reply.
    echo: Option<bool>,
    /// How many alternatives to report for each token.
    logprobs: Option<usize>,
    #[schemars(skip)]
    best_of: Option<usize>,
    #[serde(flatten, deserialize_with = "named_errors")]
    common: Common,
}

pub(super) async fn create(call: Call, request: CompletionRequest) -> Result<Answer<Envelope<TextChoice>>> {
    let stream = request.common.streams();
    let (job, encoder) = translate(&call, request)?;
    respond(call, job, stream, encoder).await
}

pub(super) async fn render(call: Call, request: CompletionRequest) -> Result<Answer<Vec<Rendered>>> {
    let (job, _) = translate(&call, request)?;
    Ok(render::all(call, job).await?.into())
}

fn translate(call: &Call, request: CompletionRequest) -> Result<(Job, TextEncoder)> {
    let CompletionRequest { prompt, suffix, echo, logprobs, best_of, common } = request;
    let (echo, suffix) = (echo == Some(true), suffix.filter(|suffix| !suffix.is_empty()));
    refuse([
        ("best_of above n", best_of.is_some_and(|count| count > common.amounts.samples())),
        ("echo with suffix", echo && suffix.is_some()),
    ])?;
    let prompts = prompt.unwrap_or(Prompts::Text(String::new())).into_parts()?;
    limits::check("the number of prompts", prompts.len(), limits::CHOICES)?;
    let suffixes = suffix.as_ref().map_or(0, String::len) * prompts.len();
    limits::check("the suffix's bytes times the prompts", suffixes, limits::BODY_BYTES)?;
    let may_be_cut = common.truncate_prompt_tokens.is_some();
    let text = |parts: &[Part]| if let [Part::Text(text)] = parts { Some(text.clone()) } else { None };
    let encoder = TextEncoder {
        echoes: echo.then(|| prompts.iter().map(|parts| text(parts).filter(|_| !may_be_cut)).collect()),
        logprobs: logprobs.is_some(),
        include_usage: common.includes_usage(),
        offsets: BTreeMap::new(),
    };
    let inputs = prompts.into_iter().map(|parts| match (&suffix, text(&parts)) {
        (None, _) => Ok(Input::Raw(parts)),
        (Some(suffix), Some(prefix)) => {
            Ok(Input::Infill(Infill { prefix, suffix: suffix.clone(), ..Infill::default() }))
        }
        (Some(_), None) => Err(ApiError::unsupported("suffix with a prompt of token ids")),
    });
    let usual_length = call.app.defaults.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
    let job = common.into_job(inputs.collect::<Result<_>>()?, Some(usual_length))?;
    Ok((Job { logprobs, prompt_logprobs: logprobs.filter(|_| echo), ..job }, encoder))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct TextChoice {
    index: usize,
    text: String,
    logprobs: Option<TextLogprobs>,
    finish_reason: Option<&'static str>,
}

/// An entry a token. The prompt's first token has no probability.
#[derive(Default, Serialize, JsonSchema)]
struct TextLogprobs {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<BTreeMap<String, f32>>>,
    /// Where each token starts in the choice's text, in characters.
    text_offset: Vec<usize>,
}

impl TextLogprobs {
    fn push(&mut self, tokenizer: &Tokenizer, id: u32, scores: Option<&Logprobs>, offset: usize) {
        // A token that is only part of a character is shown by its bytes, as OpenAI shows it.
        let spell = |id| {
            let bytes = tokenizer.token_bytes(id);
            str::from_utf8(bytes).map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), str::to_owned)
        };
        self.tokens.push(spell(id));
        self.token_logprobs.push(scores.map(|scores| finite(scores.logprob)));
        self.top_logprobs.push(scores.map(|scores| {
            // Of two tokens with one spelling, the likelier comes last and stays.
            let least_likely_first =
                std::iter::once((id, scores.logprob)).chain(scores.top.iter().rev().copied());
            let mut top = BTreeMap::new();
            top.extend(least_likely_first.map(|(id, logprob)| (spell(id), finite(logprob))));
            top
        }));
        self.text_offset.push(offset);
    }
}

struct TextEncoder {
    /// If prompts are echoed, the text of those that came as text and stay whole.
    echoes: Option<Vec<Option<String>>>,
    logprobs: bool,
    include_usage: bool,
    /// How many characters have been written, for each choice that has begun.
    offsets: BTreeMap<usize, usize>,
}

impl TextEncoder {
    /// The part of a choice that `tokens` make, after the echo if it is the first.
    fn part(&mut self, generation: &Generation, index: usize, tokens: &[Token]) -> TextChoice {
        let (tokenizer, choice) = (generation.model.tokenizer(), &generation.choices[index]);
        let (mut text, mut logprobs) = (String::new(), self.logprobs.then(TextLogprobs::default));
        if let Some(echoes) = self.echoes.as_ref().filter(|_| !self.offsets.contains_key(&index)) {
            let prompt = &generation.prompts[choice.prompt];
            text = echoes[choice.prompt].clone().unwrap_or_else(|| tokenizer.decode(&prompt.ids));
            if let Some(logprobs) = &mut logprobs {
                for ((id, scores), span) in
                    prompt.scored().zip(character_spans(tokenizer, &prompt.ids, &text))
                {
                    logprobs.push(tokenizer, id, scores, span.start);
                }
            }
        }
        let offset = self.offsets.entry(index).or_insert(text.chars().count());
        for token in tokens {
            if let Some(logprobs) = &mut logprobs {
                logprobs.push(tokenizer, token.id, token.logprobs.as_ref(), *offset);
            }
            text.push_str(&token.text);
            *offset += token.text.chars().count();
        }
        TextChoice { index, text, logprobs, finish_reason: finish_reason(choice) }
    }
}

impl Encoder for TextEncoder {
    type Whole = Envelope<TextChoice>;

    fn whole(&mut self, generation: &Generation) -> Self::Whole {
        let choices = generation.choices.iter().enumerate();
        let choices = choices.map(|(index, choice)| self.part(generation, index, &choice.tokens));
        Envelope::new(KIND, generation, choices.collect()).with_usage(generation)
    }

    fn update(&mut self, generation: &Generation, update: &Update, out: &mut Frames) {
        let part =
            self.part(generation, update.choice, generation.token(update).map_or(&[], std::slice::from_ref));
        if update.finished || !part.text.is_empty() || self.logprobs {
            out.send(&Envelope::new(KIND, generation, vec![part]));
        }
    }

    fn close(&mut self, generation: &Generation, out: &mut Frames) {
        close_stream(KIND, self.include_usage, generation, out);
    }
}
