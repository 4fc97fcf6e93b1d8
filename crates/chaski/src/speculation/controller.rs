//! Decides whom to ask for each guess, when to stop, and how many of the guesses run.
//!
//! It weighs everything in one unit, expected tokens a second, from what it has measured: the time
//! of steps, the time of each drafter, and how often guesses of each confidence were right.

use std::time::{Duration, Instant};

use super::allot::allot;
use super::costs::Costs;
use super::draft_model::DraftModel;
use super::forced::Forced;
use super::head::Head;
use super::lookup::Lookup;
use super::trust::{Bet, Trust};
use super::{Draft, Drafter, Guess, Record, Speculation};
use crate::cache::shared_len;
use crate::error::contain;
use crate::{Model, Result, ThreadPool};

/// The most guesses in a step, which bounds the memory of their logits.
const MOST_GUESSES: usize = 31;
/// The share of time that may go to each drafter that does not seem to pay, in case it does.
const CURIOSITY: f32 = 0.01;
/// A drafter that takes less than this share of a token's time is always asked.
const NEGLIGIBLE: f32 = 0.02;

struct Source {
    drafter: Box<dyn Drafter>,
    trust: Trust,
    /// The seconds that it may spend without paying.
    allowance: f32,
    on_trial: bool,
}

pub(crate) struct Controller {
    /// The cheapest first.
    sources: Vec<Source>,
    costs: Costs,
    model: Model,
    fixed_length: Option<usize>,
    /// The most guesses for one stream.
    longest: usize,
    samples_seen: u64,
}

impl Controller {
    pub fn new(model: &Model, options: &Speculation, pool: &ThreadPool) -> Result<Self> {
        let mut drafters: Vec<Box<dyn Drafter>> = Vec::new();
        if options.built_in {
            drafters.push(Box::new(Forced));
            drafters.push(Box::new(Lookup::default()));
            drafters.extend(Head::of(model.info()).map(|head| Box::new(head) as _));
        }
        if let Some(draft) = &options.draft_model {
            drafters.push(Box::new(DraftModel::new(model, draft, pool)?));
        }
        drafters.extend(options.drafters.iter().map(|new| new()));
        let source = |drafter| Source { drafter, trust: Trust::default(), allowance: 0.0, on_trial: false };
        Ok(Self {
            sources: drafters.into_iter().map(source).collect(),
            costs: Costs::default(),
            model: model.clone(),
            fixed_length: options.fixed_length,
            longest: options.fixed_length.or(model.info().recurrent_guesses()).unwrap_or(MOST_GUESSES),
            samples_seen: 0,
        })
    }

    /// Starts on the guesses for a step of `streams`, which need `rows` of the `batch` anyway.
    pub fn round(&mut self, streams: usize, rows: usize, batch: usize) -> Round<'_> {
        let ready = !self.sources.is_empty() && (self.costs.is_known() || self.fixed_length.is_some());
        let room = if ready { batch.saturating_sub(rows).min(MOST_GUESSES) } else { 0 };
        Round { controller: self, streams, rows, room, chains: Vec::new() }
    }

    /// Learns from a step that carried only streams.
    pub fn note_step(&mut self, rows: usize, time: Duration) {
        self.costs.note(rows, time);
        let step = self.costs.of(rows);
        for source in &mut self.sources {
            source.allowance = (source.allowance + CURIOSITY * step).min(3.0 * source.trust.cost());
        }
    }

    /// Learns from what a sample wrote in a step, and says how many of the guesses that `ran` were right.
    pub fn judge(&mut self, record: &mut Record, ran: &[u32], written: &[u32]) -> usize {
        let reached = shared_len(&record.chain, written);
        for bet in record.bets.drain(..).filter(|bet| bet.depth <= reached && bet.depth < written.len()) {
            let (trust, form) = (&mut self.sources[bet.drafter].trust, &mut record.forms[bet.drafter]);
            trust.learn(bet.confidence, form, bet.token == written[bet.depth]);
        }
        let accepted = shared_len(ran, written);
        record.drafted += ran.len();
        record.accepted += accepted;
        accepted
    }

    /// Tells the drafters that a sample is over.
    pub fn end(&mut self, record: &Record, caller: &str, reply: &[u32]) {
        let sample = record.known_as.map_or(0, |(number, _)| number);
        if sample > 0 || reply.len() > 1 {
            self.each(|drafter| drafter.end(sample, caller, reply));
        }
    }

    pub fn clear(&mut self) {
        self.each(|drafter| drafter.clear());
    }

    fn each(&mut self, mut work: impl FnMut(&mut dyn Drafter)) {
        self.sources.iter_mut().for_each(|source| source.call(&mut work).unwrap_or_default());
    }
}

/// Stands in for a drafter that panicked.
struct Silent;

impl Drafter for Silent {
    fn guess(&mut self, _: &mut Draft<'_>) -> Option<Guess> {
        None
    }
}

impl Source {
    /// No result depends on a drafter, so one that panics is only dismissed.
    fn call<T>(&mut self, work: impl FnOnce(&mut dyn Drafter) -> T) -> Option<T> {
        contain(|| Ok(work(&mut *self.drafter))).inspect_err(|_| self.drafter = Box::new(Silent)).ok()
    }
}

/// One stream's guesses, each with the tokens that it is expected to add to the step.
struct Chain {
    job: usize,
    guesses: Vec<u32>,
    gains: Vec<f32>,
}

/// The drafting for one step.
pub(crate) struct Round<'a> {
    controller: &'a mut Controller,
    streams: usize,
    rows: usize,
    room: usize,
    chains: Vec<Chain>,
}

/// What is at stake in the next guess of a chain.
#[derive(Clone, Copy)]
struct Stakes {
    /// The chance that all the guesses before it are right.
    reach: f32,
    /// The tokens that a second is worth.
    pace: f32,
    /// The seconds that its row would add to the step.
    row: f32,
}

impl Round<'_> {
    /// Drafts for a stream, as far as that seems to pay.
    pub fn add(&mut self, job: usize, mut draft: Draft<'_>) {
        if self.room == 0 {
            return;
        }
        self.introduce(&mut draft);
        let (fixed, most) =
            (self.controller.fixed_length, self.controller.longest.min(self.room).min(draft.room));
        let (mut gains, mut reach) = (Vec::new(), 1.0);
        let (mut tokens, mut spent, mut pace) = (self.streams as f32, 0.0, 0.0_f32);
        while gains.len() < most {
            let [seconds, wider] =
                [0, 1].map(|more| self.controller.costs.of(self.rows + gains.len() + more));
            pace = pace.max(tokens / (seconds + spent));
            let stakes = Stakes { reach, pace, row: wider - seconds };
            if fixed.is_none() && reach < pace * stakes.row {
                break;
            }
            let Some((token, chance)) = self.ask(&mut draft, stakes, &mut spent) else { break };
            let follows = draft
                .grammar
                .as_mut()
                .is_none_or(|grammar| grammar.consume(token).is_ok() && !grammar.is_complete());
            // The row of a last token would go unread.
            if !follows || self.controller.model.tokenizer().is_end(token) {
                break;
            }
            draft.tokens.push(token);
            reach *= chance;
            // A row saves a step only if the token after it is the model's to choose.
            let chooses = draft.grammar.as_mut().is_none_or(|grammar| grammar.forced().is_empty());
            gains.push(if chooses { reach } else { 0.0 });
            tokens += gains[gains.len() - 1];
        }
        let (blocks, sequence) = draft.cache;
        // This returns the cells that a prediction head was lent.
        blocks.truncate(sequence, sequence.len());
        draft.record.chain = draft.tokens.split_off(draft.written);
        self.chains.push(Chain { job, guesses: draft.record.chain.clone(), gains });
    }

    /// Gives a sample its number, and a new one after a context shift.
    fn introduce(&mut self, draft: &mut Draft<'_>) {
        let controller = &mut *self.controller;
        if draft.record.known_as.is_none_or(|(_, shifted)| shifted != draft.shifted) {
            controller.end(draft.record, &draft.scope.caller, &[]);
            controller.samples_seen += 1;
            draft.record.known_as = Some((controller.samples_seen, draft.shifted));
            draft.record.forms.resize(controller.sources.len(), 0.0);
        }
        draft.record.bets.clear();
    }

    /// The likeliest next token and its chance, from the drafters that are worth their time.
    fn ask(&mut self, draft: &mut Draft<'_>, stakes: Stakes, spent: &mut f32) -> Option<(u32, f32)> {
        let Controller { sources, model, fixed_length, .. } = &mut *self.controller;
        let (depth, mut best) = (draft.tokens.len() - draft.written, None);
        for (index, source) in sources.iter_mut().enumerate() {
            let (doubt, cost) = (1.0 - best.map_or(0.0, |(_, chance)| chance), source.trust.cost());
            // A poor guess need not run, so its row is not certain to be paid for.
            let gain = doubt * (stakes.reach * source.trust.hit_rate - stakes.pace * stakes.row / 2.0);
            let pays = gain.max(NEGLIGIBLE) > stakes.pace * cost || fixed_length.is_some();
            // A trial is two guesses, since the first includes catching up.
            source.on_trial = match depth {
                0 => !pays && source.allowance >= 2.0 * cost,
                _ => source.on_trial && depth == 1,
            };
            if !pays && !source.on_trial {
                continue;
            }
            let began = Instant::now();
            let guess = source.call(|drafter| drafter.guess(draft)).flatten();
            let seconds = began.elapsed().as_secs_f32();
            source.allowance -= if pays { 0.0 } else { seconds };
            let is_sound = |guess: &Guess| {
                (0.0..=1.0).contains(&guess.confidence) && (guess.token as usize) < model.choosable_tokens()
            };
            let Some(guess) = guess.filter(is_sound) else { continue };
            source.trust.note_time(seconds);
            *spent += source.trust.cost();
            draft.record.bets.push(Bet {
                depth,
                drafter: index,
                token: guess.token,
                confidence: guess.confidence,
            });
            let chance = source.trust.chance(guess.confidence, draft.record.forms[index]);
            best = Some(best.map_or((guess.token, chance), |best| combine(best, (guess.token, chance))));
        }
        best
    }

    /// Each stream's guesses for the step.
    pub fn finish(self) -> impl Iterator<Item = (usize, Vec<u32>)> {
        let gains: Vec<_> = self.chains.iter().map(|chain| &chain.gains[..]).collect();
        let Controller { costs, fixed_length, .. } = &*self.controller;
        let lengths = match fixed_length {
            Some(_) => gains.iter().map(|gains| gains.len()).collect(),
            None => allot(&gains, self.streams, self.room, |guesses| costs.of(self.rows + guesses)),
        };
        self.chains.into_iter().zip(lengths).map(|(mut chain, length)| {
            chain.guesses.truncate(length);
            (chain.job, chain.guesses)
        })
    }
}

/// The better of two drafters' guesses, with its chance given both.
fn combine(first: (u32, f32), second: (u32, f32)) -> (u32, f32) {
    let ((token, high), (other, low)) = if first.1 >= second.1 { (first, second) } else { (second, first) };
    (
        token,
        if token == other {
            1.0 - (1.0 - high) * (1.0 - low)
        } else {
            high * (1.0 - low) / (1.0 - high * low)
        },
    )
}
