//! What a step of so many rows takes, learned from the steps that run.
//!
//! A step costs a level, which moves with the context and the machine's load, times a curve that
//! is straight between a few row counts. A Kalman filter over their logarithms tells the two apart,
//! and is surest where it has seen most.

use std::array::from_fn;
use std::time::Duration;

/// Where each straight stretch of the curve starts, and what a row there usually adds to a step of one.
const STRETCHES: [(usize, f32); 5] = [(1, 0.05), (2, 0.07), (4, 0.12), (8, 0.16), (16, 0.16)];
/// The stretches' slopes, and then the level.
const UNKNOWNS: usize = STRETCHES.len() + 1;
const LEVEL: usize = STRETCHES.len();
/// No row counts as cheaper than this, so that noise never makes guesses look free.
const LEAST_SLOPE: f32 = 0.015;
/// How far slopes are from the usual ones, as variances: all together, and each by itself.
const DOUBT: (f32, f32) = (0.5, 0.4);
/// The share of what it knows of the slopes that fades in a step, so that a bad spell passes.
const FADING: f32 = 0.002;
/// The variance of the level's move in a step.
const DRIFT: f32 = 0.02 * 0.02;

pub(super) struct Costs {
    /// The logarithms of the level in seconds, and of each slope over the usual one.
    estimate: [f32; UNKNOWNS],
    covariance: [[f32; UNKNOWNS]; UNKNOWNS],
    /// The mean square of recent relative errors. `None` before the first step.
    noise: Option<f32>,
}

fn doubt(row: usize, column: usize) -> f32 {
    if row == LEVEL || column == LEVEL { 0.0 } else { DOUBT.0 + if row == column { DOUBT.1 } else { 0.0 } }
}

impl Default for Costs {
    fn default() -> Self {
        let mut covariance = from_fn(|row| from_fn(|column| doubt(row, column)));
        covariance[LEVEL][LEVEL] = 1.0;
        Self { estimate: [0.0; UNKNOWNS], covariance, noise: None }
    }
}

impl Costs {
    /// What each stretch adds to a step of one row.
    fn parts(&self, rows: usize) -> [f32; STRETCHES.len()] {
        from_fn(|index| {
            let ((start, usual), next) = (STRETCHES[index], STRETCHES.get(index + 1));
            let within = next.map_or(rows, |&(end, _)| rows.min(end)).saturating_sub(start);
            within as f32 * usual * self.estimate[index].exp()
        })
    }

    pub fn is_known(&self) -> bool {
        self.noise.is_some()
    }

    /// In seconds.
    pub fn of(&self, rows: usize) -> f32 {
        self.estimate[LEVEL].exp() * (1.0 + self.parts(rows).iter().sum::<f32>())
    }

    pub fn note(&mut self, rows: usize, time: Duration) {
        let mut error = (time.as_secs_f32().max(1e-7) / self.of(rows)).ln();
        let noise = self.noise.unwrap_or_else(|| {
            self.estimate[LEVEL] += std::mem::take(&mut error);
            0.01
        });
        let parts = self.parts(rows);
        let whole = 1.0 + parts.iter().sum::<f32>();
        let gradient: [f32; UNKNOWNS] = from_fn(|index| parts.get(index).map_or(1.0, |part| part / whole));
        let along = |numbers: &[f32; UNKNOWNS]| numbers.iter().zip(gradient).map(|(a, b)| a * b).sum::<f32>();
        let spread = self.covariance.each_ref().map(along);
        let variance = along(&spread) + noise;
        // A step that the system interrupted says little.
        error = error.clamp(-3.0 * variance.sqrt(), 2.0 * variance.sqrt());
        self.noise = Some((0.95 * noise + 0.05 * error * error).clamp(0.02 * 0.02, 0.25));

        let kept = |index| if index == LEVEL { 1.0 } else { 1.0 - FADING };
        for row in 0..UNKNOWNS {
            self.estimate[row] = kept(row) * (self.estimate[row] + spread[row] / variance * error);
            for column in 0..UNKNOWNS {
                let learned = self.covariance[row][column] - spread[row] * spread[column] / variance;
                let share = kept(row) * kept(column);
                self.covariance[row][column] = share * learned + (1.0 - share) * doubt(row, column);
            }
        }
        self.covariance[LEVEL][LEVEL] += DRIFT;
        for (slope, (_, usual)) in self.estimate.iter_mut().zip(STRETCHES) {
            *slope = slope.clamp((LEAST_SLOPE / usual).ln(), usual.recip().ln());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Steps of mixed widths, with noise, a level that doubles and a long pause now and then.
    fn learned(curve: impl Fn(f32) -> f32) -> Costs {
        let mut costs = Costs::default();
        for step in 0..200_usize {
            let (rows, noise) = ([1, 2, 1, 4, 8, 3, 16][step % 7], 0.95 + (step * 37 % 11) as f32 / 100.0);
            let level = 0.02 * (1.0 + step as f32 / 200.0) * if step % 41 == 0 { 50.0 } else { noise };
            costs.note(rows, Duration::from_secs_f32(level * curve(rows as f32)));
        }
        costs
    }

    #[test]
    fn it_learns_a_flat_curve_a_bent_one_and_a_straight_one() {
        let curves: [fn(f32) -> f32; 3] =
            [|rows| 0.98 + rows / 50.0, |rows| (0.5 + rows / 8.0).max(1.0), |rows| 0.2 + 0.8 * rows];
        for curve in curves {
            let costs = learned(curve);
            for rows in [1, 2, 4, 8, 16] {
                let ratio = costs.of(rows) / (0.04 * curve(rows as f32));
                assert!((0.88..1.12).contains(&ratio), "{rows} rows: {ratio}");
            }
        }
    }

    #[test]
    fn a_spell_of_dear_rows_is_forgotten_even_if_none_is_tried_again() {
        let mut costs = learned(|rows| rows);
        (0..2000).for_each(|_| costs.note(1, Duration::from_millis(20)));
        assert!(costs.of(4) < 1.3 * costs.of(1));
    }
}
