//! How a run is going: a bar on a terminal, and otherwise a line now and then.

use std::time::{Duration, Instant};

use chaski::train::{Event, Point, Trainer};
use indicatif::{HumanDuration, ProgressBar};

use crate::terminal::{note, progress_bar};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    first_step: usize,
    last_line: Instant,
    /// When the step or evaluation at hand began.
    work_began: Instant,
    /// The time that steps took, and their tokens.
    stepping: Duration,
    tokens: usize,
}

impl Progress {
    pub fn new(trainer: &Trainer) -> Self {
        let (first_step, now) = (trainer.steps_done(), Instant::now());
        let bar = progress_bar(trainer.total_steps() as u64, "[{wide_bar}] step {pos} of {len}{msg}");
        bar.set_position(first_step as u64);
        Self {
            bar,
            began: now,
            first_step,
            last_line: now,
            work_began: now,
            stepping: Duration::ZERO,
            tokens: 0,
        }
    }

    pub fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub fn show(&mut self, trainer: &Trainer, event: Event) {
        match event {
            Event::Evaluation(Point { step, loss, accuracy }) => self.bar.suspend(|| {
                note(format_args!("step {step}: held-out loss {loss:.4}, accuracy {:.1}%", 100.0 * accuracy));
            }),
            Event::Step { point: Point { step, loss, .. }, tokens, .. } => {
                self.stepping += self.work_began.elapsed();
                self.tokens += tokens;
                let (total, pace) = (
                    trainer.total_steps(),
                    self.began.elapsed().as_secs_f64() / (step - self.first_step) as f64,
                );
                let left =
                    HumanDuration(Duration::from_secs(((total - step) as f64 * pace).min(1e12) as u64));
                let message = format!(", loss {loss:.4}, {:.0} tokens a second, {left} left", self.speed());
                if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
                    note(format_args!("step {step} of {total}{message}"));
                    self.last_line = Instant::now();
                }
                self.bar.set_message(message);
                self.bar.set_position(step as u64);
            }
        }
    }

    pub fn start_next(&mut self) {
        self.work_began = Instant::now();
    }

    fn speed(&self) -> f64 {
        self.tokens as f64 / self.stepping.as_secs_f64()
    }

    pub fn finish(self) {
        self.bar.finish_and_clear();
        if self.tokens > 0 {
            note(format_args!("trained on {} tokens, at {:.1} tokens a second", self.tokens, self.speed()));
        }
    }
}
