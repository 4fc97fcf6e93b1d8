//! Shares a step's rows among the running jobs, and finds the memory for them.

use std::cmp::Reverse;

use chaski_program::Role;

use super::{Ending, Job, Limits, Planned, Scheduler};
use crate::cache::{Full, Store};

/// Prompts get this many rows however many streams there are.
const LEAST_PROMPT_ROWS: usize = 16;
/// Bounds the memory of logits when a whole prompt is scored.
const MOST_SCORED_ROWS: usize = 64;

impl<S: Store, T> Scheduler<S, T> {
    pub(super) fn fill(&mut self) {
        let suspect = self.jobs.iter().position(|job| job.is_running() && job.suspect);
        let ready = |index: usize, job: &Job<T>| job.is_running() && suspect.is_none_or(|only| only == index);
        let any_job = |encoding| {
            self.jobs
                .iter()
                .enumerate()
                .any(|(index, job)| ready(index, job) && job.needs_encoding() == encoding)
        };
        // A step runs one pass, so an encoder-decoder's two take turns.
        let encoding = any_job(true) && (self.role == Role::Main || !any_job(false));
        self.role = if encoding { Role::Encoder } else { Role::Main };
        let ready = |index: usize, job: &Job<T>| ready(index, job) && job.needs_encoding() == encoding;

        let mut streams = 0;
        let mut rows = 0;
        let mut prompts = Vec::new();
        for index in 0..self.jobs.len() {
            let job = &self.jobs[index];
            if !ready(index, job) {
                continue;
            }
            if job.is_decoding() {
                let count = job.remaining() + job.text.draft.len();
                rows += self.add_run(index, count.min(self.limits.batch.saturating_sub(rows)).max(1));
                streams += 1;
            } else {
                prompts.push(index);
            }
        }

        let Limits { batch, shared_batch, .. } = self.limits;
        let room = if streams == 0 {
            batch
        } else {
            shared_batch.saturating_sub(rows).max(LEAST_PROMPT_ROWS.min(batch))
        };
        if encoding || !self.limits.causal {
            self.add_whole_inputs(&prompts, room);
        } else {
            self.add_chunks(prompts, room);
        }
    }

    /// The first input goes whatever its size, and others fill what room it leaves.
    fn add_whole_inputs(&mut self, inputs: &[usize], mut room: usize) {
        for &index in inputs {
            let count = self.jobs[index].remaining();
            if count <= room || self.plan.is_empty() {
                room = room.saturating_sub(self.add_run(index, count));
            }
        }
    }

    /// The oldest prompt is sure of half the room. The shortest have first call on the rest, so
    /// that a question need not wait for a book.
    fn add_chunks(&mut self, mut prompts: Vec<usize>, mut room: usize) {
        if prompts.is_empty() {
            return;
        }
        let oldest = prompts.remove(0);
        let reserved = room.div_ceil(2).min(self.jobs[oldest].remaining());
        prompts.sort_by_key(|&index| Reverse((self.jobs[index].remaining(), index)));
        while let Some(index) =
            prompts.pop_if(|index| self.jobs[*index].remaining() < self.jobs[oldest].remaining())
        {
            room -= self.add_run(index, self.jobs[index].remaining().min(room - reserved));
        }
        for index in [oldest].into_iter().chain(prompts.into_iter().rev()) {
            room -= self.add_run(index, self.jobs[index].remaining().min(room));
        }
    }

    /// Plans up to `count` rows of a job, and says how many.
    fn add_run(&mut self, index: usize, count: usize) -> usize {
        let mut count = self.run_length(&self.jobs[index], count);
        while count > 0 && self.jobs[index].is_running() {
            match self.try_run(index, count) {
                Ok(()) => return count,
                Err(Full) if self.prefixes.evict(&mut self.blocks) => {}
                // No guess is worth another job's memory.
                Err(Full) if count > self.jobs[index].remaining() => count -= 1,
                Err(Full) => self.set_one_aside(index),
            }
        }
        0
    }

    fn run_length(&self, job: &Job<T>, count: usize) -> usize {
        if !job.generates || self.role == Role::Encoder {
            return count;
        }
        let first = job.done();
        let end = (first + count).min(job.text.wanted.start + MOST_SCORED_ROWS);
        // Recurrent state exists only at the end of a run.
        let stops = job.branch_points.iter().filter(|&&point| self.blocks.is_recurrent() && point > first);
        stops.fold(end, |end, &point| end.min(point)) - first
    }

    fn try_run(&mut self, index: usize, count: usize) -> Result<(), Full> {
        let Job { sequence: Some(sequence), text, .. } = &mut self.jobs[index] else {
            unreachable!("it is running")
        };
        let (first, known) = (sequence.len(), text.tokens.len());
        let extension = if self.role == Role::Encoder {
            self.blocks.extend_encoder(sequence, count)
        } else {
            let guesses = &text.draft[..(first + count).saturating_sub(known)];
            self.blocks.extend_guessing(sequence, &text.tokens[first..known.min(first + count)], guesses)
        }?;
        self.plan.push(Planned { job: index, extension });
        Ok(())
    }

    /// Takes the memory of the youngest job that the plan does not hold yet.
    fn set_one_aside(&mut self, needy: usize) {
        let unplanned =
            |&index: &usize| self.jobs[index].is_running() && self.plan.iter().all(|run| run.job != index);
        let victim = (needy..self.jobs.len()).rfind(unplanned).expect("the needy job is one");
        let alone = self.jobs.iter().filter(|job| job.is_running()).count() == 1;
        self.shelve(victim);
        let text = &mut self.jobs[victim].text;
        // Blocks that are live with no job running belong to a transfer, which will end.
        if alone && self.blocks.live_bytes() == 0 {
            text.ending = Some(Ending::OutOfMemory);
        } else {
            text.draft.clear();
            self.set_aside += 1;
        }
    }
}
