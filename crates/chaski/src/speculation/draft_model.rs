//! Guesses what a smaller model would write, drawing with the sample's own noise.

use chaski_models::Kind;

use super::{Draft, Drafter, Guess};
use crate::cache::shared_len;
use crate::{Batch, Context, ContextOptions, Error, Model, Output, Result, SequenceId, ThreadPool};

/// With more streams than this, a step's rows are better spent on the streams themselves.
const SEATS: usize = 4;
/// The most tokens that it sees. That bounds its memory and the cost of a guess, and the look-up
/// covers what lies further back.
const VIEW: usize = 1024;
/// The tokens at the start that it always sees, since attention rests on them.
const OPENING: usize = 8;
/// It reads a long prompt only once the reply has a token for every so many of the prompt's, so
/// that a short reply does not pay for that.
const PATIENCE: usize = 64;

const GUESSING: SequenceId = 0;
/// A fork from before the guesses, for a model whose state cannot go back.
const SETTLED: SequenceId = 1;

pub(super) struct DraftModel {
    seats: Vec<Seat>,
}

/// A context, and the sample that is using it.
struct Seat {
    context: Context,
    sample: Option<u64>,
    /// How many tokens after the opening it does not see.
    skipped: usize,
}

fn check_fit(model: &Model, draft: &Model) -> Result<()> {
    let refuse = |cause: String| Err(Error::Unsupported(format!("the draft model does not fit: {cause}")));
    let decodes =
        |model: &Model| model.info().generates() && model.info().description().kind == Kind::Decoder;
    if !decodes(model) || !decodes(draft) {
        return refuse("both models must be decoders that generate text".into());
    }
    // Models of one family differ in their last few tokens, and in what they call the reserved ones.
    let (ours, theirs) = (model.tokenizer(), draft.tokenizer());
    let differs = |&id: &u32| ours.token_bytes(id) != theirs.token_bytes(id) && !ours.is_control(id);
    match (0..ours.vocab_size().min(theirs.vocab_size()) as u32).find(differs) {
        Some(id) => {
            let [ours, theirs] =
                [ours, theirs].map(|tokenizer| String::from_utf8_lossy(tokenizer.token_bytes(id)));
            refuse(format!("its token {id} is {theirs:?}, and the model's is {ours:?}"))
        }
        None => Ok(()),
    }
}

impl DraftModel {
    pub fn new(model: &Model, draft: &Model, pool: &ThreadPool) -> Result<Self> {
        check_fit(model, draft)?;
        let context = Some(VIEW.min(draft.info().description().trained_context));
        let seat = |_| {
            let options = ContextOptions { context, sequences: 2, batch: 64, ..ContextOptions::default() };
            let mut context = Context::with_options(draft, options)?;
            context.set_pools(pool.clone(), pool.clone());
            Ok(Seat { context, sample: None, skipped: 0 })
        };
        Ok(Self { seats: (0..SEATS).map(seat).collect::<Result<_>>()? })
    }
}

impl Seat {
    /// The part of a draft's tokens that it sees, moving on when it would be full or far behind.
    fn view(&mut self, tokens: &[u32]) -> Vec<u32> {
        let (most, opening) = (self.context.sequence_context(), OPENING.min(tokens.len()));
        let (len, held) = (tokens.len().saturating_sub(self.skipped), self.context.tokens(GUESSING).len());
        if len > most || len > held + most / 2 {
            self.skipped = tokens.len().saturating_sub(opening + most / 3);
        }
        [&tokens[..opening], tokens.get(opening + self.skipped..).unwrap_or_default()].concat()
    }

    /// The logits after `view`, whose first `written` tokens are not guesses.
    fn logits(&mut self, view: &[u32], written: usize) -> Result<&[f32]> {
        let context = &mut self.context;
        let reusable = |context: &Context, id| shared_len(context.tokens(id), &view[..view.len() - 1]);
        let forgets = context.model().info().needs_snapshots();
        if forgets && reusable(context, GUESSING) < context.tokens(GUESSING).len() {
            match reusable(context, SETTLED) {
                len if len > 0 && len == context.tokens(SETTLED).len() => context.fork(SETTLED, GUESSING)?,
                _ => context.discard(GUESSING),
            }
        }
        let mut done = reusable(context, GUESSING);
        context.truncate(GUESSING, done as u32)?;
        let mut batch = Batch::new();
        for end in forgets.then_some(written).into_iter().chain([view.len()]) {
            if end > done {
                batch.clear();
                batch.extend(
                    GUESSING,
                    &view[done..end],
                    if end == view.len() { Output::Last } else { Output::None },
                );
                context.decode(&batch)?;
                done = end;
            }
            if forgets && done == written {
                context.fork(GUESSING, SETTLED)?;
            }
        }
        Ok(context.logits(batch.len() - 1).unwrap_or_default())
    }
}

impl Drafter for DraftModel {
    fn guess(&mut self, draft: &mut Draft<'_>) -> Option<Guess> {
        let seated = |sample| self.seats.iter().position(|seat| seat.sample == sample);
        let replied = draft.written() - draft.prompt_len;
        let worth_a_seat = draft.prompt_len.min(VIEW / 2) <= PATIENCE * (replied + 1);
        let index = seated(Some(draft.sample())).or(seated(None).filter(|_| worth_a_seat))?;
        let seat = &mut self.seats[index];
        seat.sample = Some(draft.sample());
        let view = seat.view(draft.tokens());
        let written = view.len().saturating_sub(draft.tokens().len() - draft.written());
        draft.choose(seat.logits(&view, written).ok()?)
    }

    fn end(&mut self, sample: u64, _caller: &str, _reply: &[u32]) {
        if let Some(seat) = self.seats.iter_mut().find(|seat| seat.sample == Some(sample)) {
            seat.context.clear();
            (seat.sample, seat.skipped) = (None, 0);
        }
    }
}
