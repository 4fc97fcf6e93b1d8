//! Decides which tokens each pass over the weights carries. It touches no tensor and no clock.
//!
//! A turn is [`Scheduler::plan`], the step itself, then [`Scheduler::commit`] or
//! [`Scheduler::abandon`], and [`Scheduler::retire`].

mod admit;
mod fill;
mod job;
#[cfg(test)]
mod tests;

use chaski_program::Role;

pub(crate) use self::job::{Ending, Job, Text};
use crate::cache::{Blocks, Extension, Prefixes, Store, shared_len};

/// The sizes that a scheduler keeps to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most generating jobs that run at once.
    pub parallel: usize,
    /// The most rows in a step, unless one input must go whole or there are more streams than that.
    pub batch: usize,
    /// The same, while a stream is waiting for the step.
    pub shared_batch: usize,
    /// Whether the main pass lets an input be cut into chunks.
    pub causal: bool,
}

/// One job's rows in a step.
pub(crate) struct Planned {
    /// An index into [`Scheduler::jobs`].
    pub job: usize,
    pub extension: Extension,
}

pub(crate) struct Scheduler<S, T> {
    pub blocks: Blocks<S>,
    pub prefixes: Prefixes,
    pub limits: Limits,
    /// In order of arrival, which is their order of right to memory.
    pub jobs: Vec<Job<T>>,
    /// The pass that the plan is for.
    pub role: Role,
    pub plan: Vec<Planned>,
    /// How many times a job has had to give up its memory.
    pub set_aside: u64,
}

impl<S: Store, T> Scheduler<S, T> {
    pub fn new(blocks: Blocks<S>, prefixes: Prefixes, limits: Limits) -> Self {
        Self { blocks, prefixes, limits, jobs: Vec::new(), role: Role::Main, plan: Vec::new(), set_aside: 0 }
    }

    /// Plans the next step. The plan is empty if nothing can run.
    pub fn plan(&mut self) {
        debug_assert!(self.plan.is_empty());
        self.admit();
        // Only now, so that a prefix is not dropped just before a waiting job takes it up.
        self.prefixes.trim(&mut self.blocks);
        self.fill();
    }

    /// Records a step whose results the tasks have read.
    pub fn commit(&mut self) {
        let mut plan = std::mem::take(&mut self.plan);
        for Planned { job: index, mut extension } in plan.drain(..) {
            let cells = extension.cells.clone();
            let job = &mut self.jobs[index];
            let sequence = job.sequence.as_mut().expect("a planned job is running");
            if self.role == Role::Main && job.text.ending != Some(Ending::Spoiled) {
                let text = &job.text;
                job.suspect &= cells.end < text.wanted.start;
                let known = if text.rewritten { 0 } else { cells.start };
                let right = known + shared_len(&sequence.tokens()[known..], &text.tokens[known..]);
                let right = if text.ending.is_none() { right.min(text.wanted.start) } else { right };
                let resumes = self.blocks.rewind(sequence, &mut extension, right);
                if self.blocks.needs_snapshots() {
                    for &point in
                        job.branch_points.iter().filter(|&&point| cells.start < point && point <= right)
                    {
                        let len = self.blocks.resumable(sequence, point);
                        self.prefixes.keep(&mut self.blocks, &job.scope, sequence, len);
                    }
                }
                if !resumes {
                    self.drop_sequence(index);
                }
            }
            self.blocks.settle(extension);
            self.jobs[index].text.draft.clear();
            self.jobs[index].text.rewritten = false;
        }
        self.plan = plan;
    }

    /// Forgets a step that failed. If it carried one job, that is at fault, and is returned.
    /// Otherwise each will be tried again alone.
    pub fn abandon(&mut self) -> Option<&mut Job<T>> {
        let culprit = (self.plan.len() == 1).then(|| self.plan[0].job);
        for Planned { job, extension } in std::mem::take(&mut self.plan) {
            self.blocks.settle(extension);
            self.drop_sequence(job);
            self.jobs[job].suspect = true;
        }
        let job = &mut self.jobs[culprit?];
        job.text.ending = Some(Ending::Spoiled);
        Some(job)
    }

    /// Moves the jobs that have ended to `ended`.
    pub fn retire(&mut self, ended: &mut Vec<Job<T>>) {
        debug_assert!(self.plan.is_empty());
        for index in 0..self.jobs.len() {
            match self.jobs[index].text.ending {
                Some(Ending::Spoiled) => self.drop_sequence(index),
                Some(Ending::Done | Ending::OutOfMemory) => self.shelve(index),
                None => {}
            }
        }
        ended.extend(self.jobs.extract_if(.., |job| job.text.ending.is_some()));
        if self.jobs.is_empty() {
            self.prefixes.trim(&mut self.blocks);
        }
    }

    /// Takes a job's sequence from it, and keeps it for as long as there is room.
    fn shelve(&mut self, index: usize) {
        let job = &self.jobs[index];
        if let Some(sequence) = job.sequence.as_ref().filter(|_| job.generates) {
            self.prefixes.keep(&mut self.blocks, &job.scope, sequence, sequence.len());
        }
        self.drop_sequence(index);
    }

    fn drop_sequence(&mut self, index: usize) {
        if let Some(sequence) = self.jobs[index].sequence.take() {
            self.blocks.release(sequence);
        }
    }
}
