//! A scheduler over a model of the cache, in which each cell holds a hash of all that led to it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use chaski_program::{BlockId, BlockKind, CacheLayout, KvGroup, PAGE_CELLS, Retention, Role, Run};

use crate::cache::{Blocks, Full, Prefixes, Scope, Store};
use crate::scheduler::{Ending, Job, Limits, Scheduler, Text};

/// Every block weighs this much.
pub const BLOCK_BYTES: usize = PAGE_CELLS;

#[derive(Default)]
pub struct Hashes(pub HashMap<(BlockKind, BlockId), Vec<Option<u64>>>);

impl Store for Hashes {
    fn allocate(&mut self, kind: BlockKind, id: BlockId) -> Result<(), Full> {
        assert!(self.0.insert((kind, id), vec![None; PAGE_CELLS]).is_none(), "allocated twice");
        Ok(())
    }

    fn free(&mut self, kind: BlockKind, id: BlockId) {
        self.0.remove(&(kind, id)).expect("an allocated block");
    }

    fn cell_bytes(&self, kind: BlockKind) -> usize {
        if kind == BlockKind::State { BLOCK_BYTES } else { 1 }
    }

    fn copy(&mut self, kind: BlockKind, from: (BlockId, usize), to: (BlockId, usize), count: usize) {
        let cells = self.0[&(kind, from.0)][from.1..][..count].to_vec();
        self.0.get_mut(&(kind, to.0)).unwrap()[to.1..][..count].copy_from_slice(&cells);
    }
}

impl Hashes {
    fn cell(&mut self, run: &Run, group: usize, cell: usize) -> &mut Option<u64> {
        &mut self.0.get_mut(&(BlockKind::Page(group), run.pages[group][cell / PAGE_CELLS])).unwrap()
            [cell % PAGE_CELLS]
    }

    fn state(&mut self, block: BlockId) -> &mut Option<u64> {
        &mut self.0.get_mut(&(BlockKind::State, block)).unwrap()[0]
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What each cell of a sequence should hold.
fn contents(scope: &Scope, tokens: &[u32]) -> Vec<u64> {
    let mut state = hash((&scope.caller, &scope.encoder));
    let mut next = |token: &u32| {
        state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) ^ u64::from(*token + 1);
        state
    };
    tokens.iter().map(&mut next).collect()
}

/// The token that the model writes next.
pub fn next_token(tokens: &[u32]) -> u32 {
    (hash((tokens.len(), tokens.last())) % 3) as u32
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Dense,
    Windowed(usize),
    Recurrent,
    EncoderDecoder,
}

#[derive(Debug, Default)]
pub struct Script {
    /// Tokens still to write.
    pub to_write: usize,
    /// How many tokens it guesses, of which the first so many are right.
    pub guesses: (usize, usize),
    /// Forgets half of its tokens when it has this many.
    pub shift_at: Option<usize>,
}

pub struct Rig {
    pub scheduler: Scheduler<Hashes, Script>,
    retentions: Vec<Retention>,
    pub ended: Vec<Job<Script>>,
    /// The rows of each step so far.
    pub steps: Vec<usize>,
}

impl Rig {
    pub fn new(shape: Shape, blocks: usize, cap: Option<usize>, limits: Limits) -> Self {
        let retentions = match shape {
            Shape::Dense | Shape::Recurrent => vec![Retention::All],
            Shape::Windowed(window) => vec![Retention::Window(window), Retention::All],
            Shape::EncoderDecoder => vec![Retention::Encoder, Retention::All],
        };
        let groups = retentions.iter().map(|&retention| KvGroup { retention, layers: Vec::new() }).collect();
        let layout = CacheLayout { groups, state_len: matches!(shape, Shape::Recurrent).into() };
        let blocks = Blocks::new(Hashes::default(), &layout, blocks * BLOCK_BYTES);
        let prefixes = Prefixes::new(cap.map(|blocks| blocks * BLOCK_BYTES));
        Self {
            scheduler: Scheduler::new(blocks, prefixes, limits),
            retentions,
            ended: Vec::new(),
            steps: Vec::new(),
        }
    }

    pub fn submit(&mut self, prompt: &[u32], caller: &str, script: Script) -> &mut Job<Script> {
        let (tokens, encoder) = match self.retentions[0] {
            Retention::Encoder => (vec![0], prompt.to_vec()),
            _ => (prompt.to_vec(), Vec::new()),
        };
        let (wanted, scope) = (
            tokens.len() - 1..usize::MAX,
            Arc::new(Scope { caller: caller.into(), encoder, ..Scope::default() }),
        );
        self.scheduler.jobs.push(Job::new(script, tokens, wanted, scope, true));
        self.scheduler.jobs.last_mut().unwrap()
    }

    /// Runs a step, checking all that it reads. One that `fails` leaves rubbish where it writes.
    pub fn turn(&mut self, fails: bool) {
        self.scheduler.retire(&mut self.ended);
        self.scheduler.plan();
        let Scheduler { blocks, jobs, plan, role, limits, .. } = &mut self.scheduler;
        assert!(blocks.store.0.len() * BLOCK_BYTES <= blocks.limit);
        assert!(jobs.iter().filter(|job| job.is_running()).count() <= limits.parallel);
        let rows: usize = plan.iter().map(|planned| planned.extension.cells.len()).sum();
        assert!(*role == Role::Encoder || rows <= limits.batch + limits.parallel + 16, "{rows} rows");
        self.steps.push(rows);

        // All runs write before any reads, so a cell that two of them think is theirs shows.
        for reading in [false, true] {
            for planned in plan.iter() {
                let job = &jobs[planned.job];
                let run = job.sequence().unwrap().run(&planned.extension, 0, &job.scope.adapters);
                let store = &mut blocks.store;
                let (own, encoded) =
                    (contents(&job.scope, job.fed()), contents(&job.scope, &job.scope.encoder));
                for (group, &retention) in self.retentions.iter().enumerate() {
                    let (cells, mut written) = (planned.extension.cells.clone(), 0..0);
                    if (retention == Retention::Encoder) == (*role == Role::Encoder) {
                        written = cells.clone();
                    }
                    let (expected, visible) = match retention {
                        Retention::Encoder => (&encoded, 0..run.encoder_cells),
                        _ if *role == Role::Encoder => continue,
                        Retention::All => (&own, 0..cells.end),
                        Retention::Window(window) => {
                            (&own, (cells.start + 1).saturating_sub(window)..cells.end)
                        }
                    };
                    match reading {
                        false => written.for_each(|cell| {
                            *store.cell(&run, group, cell) = (!fails).then_some(expected[cell])
                        }),
                        true if fails => {}
                        true => visible.for_each(|cell| {
                            assert_eq!(*store.cell(&run, group, cell), Some(expected[cell]))
                        }),
                    }
                }
                assert!(*role == Role::Encoder || run.encoder_cells == job.scope.encoder.len());
                if let Some(state) = run.state.filter(|_| reading) {
                    let before = run.first_cell.checked_sub(1).map(|cell| own[cell]);
                    assert_eq!(state.from.map(|block| store.state(block).unwrap()), before);
                    for (block, rows) in run.states() {
                        *store.state(block) = (!fails).then_some(own[run.first_cell + rows - 1]);
                    }
                }
            }
        }
        if fails {
            self.scheduler.abandon();
        } else {
            let mut drafts = Vec::new();
            for planned in plan.iter().filter(|_| *role == Role::Main) {
                let (script, text, fed) = jobs[planned.job].parts();
                drafts.push((planned.job, script.read(text, fed)));
            }
            self.scheduler.commit();
            drafts.into_iter().for_each(|(job, draft)| self.scheduler.jobs[job].text.draft = draft);
        }
        self.scheduler.retire(&mut self.ended);
    }

    /// Runs every job to its end, and gives the rows that took.
    pub fn finish(&mut self) -> usize {
        let first = self.steps.len();
        while !self.scheduler.jobs.is_empty() {
            self.turn(false);
            assert!(self.steps.len() < first + 20_000, "the jobs never end");
        }
        self.steps[first..].iter().sum()
    }
}

impl Script {
    pub fn writing(tokens: usize) -> Self {
        Self { to_write: tokens, ..Self::default() }
    }

    /// Takes the step's rows as a sample would, and gives its next guesses.
    fn read(&mut self, text: &mut Text, fed: &[u32]) -> Vec<u32> {
        while self.to_write > 0 && fed.get(text.wanted.start) == text.tokens.last() {
            text.tokens.push(next_token(&text.tokens));
            (text.wanted.start, text.streaming) = (text.wanted.start + 1, true);
            self.to_write -= 1;
            if self.shift_at.is_some_and(|most| text.tokens.len() >= most) {
                text.tokens.drain(1..text.tokens.len() / 2);
                (text.wanted.start, text.rewritten) = (text.tokens.len() - 1, true);
                break;
            }
        }
        text.ending = (self.to_write == 0).then_some(Ending::Done);
        let mut guessed = text.tokens.clone();
        for guess in 0..self.guesses.0 {
            guessed.push(next_token(&guessed) + u32::from(guess >= self.guesses.1));
        }
        guessed.split_off(text.tokens.len())
    }
}
