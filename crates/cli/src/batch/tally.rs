//! A batch's progress, and how it went.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chaski_server::Reply;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish};

use crate::terminal::{note, progress_bar};

/// How often progress is told where there is no terminal to draw a bar on.
const NOTE_EVERY: Duration = Duration::from_secs(30);

pub struct Tally {
    bar: ProgressBar,
    noted: Instant,
    total: u64,
    failed: u64,
    /// Those of the failures that were not the request's fault.
    faults: u64,
    /// The earliest line that failed, and why.
    first_failure: Option<(usize, String)>,
}

impl Tally {
    pub fn new(total: u64, done: u64) -> Self {
        if done > 0 {
            note(format_args!("{done} of {total} lines were already done"));
        }
        let bar = progress_bar(total, "[{wide_bar}] {human_pos} of {human_len} lines{msg}, {eta} left");
        let bar = bar.with_position(done).with_finish(ProgressFinish::AndClear);
        bar.tick();
        bar.reset_eta();
        Self { bar, noted: Instant::now(), total, failed: 0, faults: 0, first_failure: None }
    }

    pub fn add(&mut self, line: usize, reply: Result<&Reply, &str>) {
        if let Some(message) = reply.map_or_else(Some, |reply| reply.error.as_deref()) {
            self.failed += 1;
            self.faults += u64::from(reply.is_ok_and(|reply| reply.status >= 500));
            self.bar.set_message(format!(", {} failed", self.failed));
            if self.first_failure.as_ref().is_none_or(|(first, _)| line < *first) {
                self.first_failure = Some((line, message.to_owned()));
            }
        }
        self.bar.inc(1);
        if self.bar.is_hidden() && self.noted.elapsed() > NOTE_EVERY {
            let (done, left) = (self.bar.position(), HumanDuration(self.bar.eta()));
            note(format_args!("{done} of {} lines{}, {left} left", self.total, self.bar.message()));
            self.noted = Instant::now();
        }
    }

    /// Bad lines do not fail a run, unless it has no others.
    pub fn conclude(self) -> Result<()> {
        self.bar.finish_and_clear();
        let Self { total, failed, faults, .. } = self;
        let mut summary =
            format!("{} of {total} lines done in {:.1} s", total - failed, self.bar.elapsed().as_secs_f64());
        if let Some((line, cause)) = self.first_failure {
            summary += &format!("; {failed} failed, first line {line}: {cause}");
            ensure!(faults == 0 && failed < total, summary);
        }
        note(summary);
        Ok(())
    }
}
