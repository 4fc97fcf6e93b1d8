//! Where a worker's jobs meet its drafters.

use std::ops::Range;

use super::task::Task;
use crate::device::Device;
use crate::scheduler::{Job, Scheduler};
use crate::speculation::Controller;

/// Gives the streams their guesses for the next step. While a prompt runs, no row is spare.
pub(super) fn draft(controller: &mut Controller, scheduler: &mut Scheduler<Device, Task>) {
    let Scheduler { blocks, jobs, limits, .. } = scheduler;
    jobs.iter_mut().for_each(|job| job.text.draft.clear());
    let running = || jobs.iter().filter(|job| job.is_running());
    if !running().all(Job::is_decoding) {
        return;
    }
    let mut round = controller.round(running().count(), running().map(Job::remaining).sum(), limits.batch);
    for (index, job) in jobs.iter_mut().enumerate() {
        let Some((Task::Generate(generation), text, scope, sequence)) = job.running_parts() else { continue };
        if let Some(draft) = generation.draft(text, scope, (blocks, sequence)) {
            round.add(index, draft);
        }
    }
    round.finish().for_each(|(index, guesses)| jobs[index].text.draft = guesses);
}

/// Whether a run is a stream's, with or without guesses, and so tells what those cost.
pub(super) fn decodes(job: &Job<Task>, cells: &Range<usize>) -> bool {
    job.text.streaming && cells.end >= job.text.tokens.len()
}

pub(super) fn end(controller: &mut Controller, job: &Job<Task>) {
    if let Task::Generate(generation) = &job.task
        && let Some(reply) = generation.reply(&job.text)
    {
        controller.end(&generation.record, &job.scope.caller, reply);
    }
}
