//! The convolution and the delta rule.

use chaski_program::{BlockKind, Convolution, DeltaRule, Value};

use super::Recorder;
use crate::cache::Strip;
use crate::kernels::{DELTA_TEAM, Kernel, THREADS};
use crate::records::{Convolving, Delta, NONE, Recurrence, Slots};

/// These kernels count floats, not units.
fn float_slots(strip: &Strip) -> Slots {
    Slots { units: 4 * strip.slots.units, ..strip.slots }
}

impl Recorder<'_> {
    fn recurrences(&mut self) -> u32 {
        let (shelf, commands) = (self.cache.shelf(BlockKind::State), &mut *self.commands);
        *self.shared.recurrences.get_or_insert_with(|| {
            let runs = self.step.runs.iter().map(|run| Recurrence {
                first_row: run.rows.start as u32,
                rows: run.rows.len() as u32,
                before: run.state.and_then(|state| state.from).map_or(NONE, |block| shelf.slot(block)),
                saves: commands.list(run.states().map(|(block, _)| shelf.slot(block))),
                save_count: run.states().count() as u32,
            });
            let runs: Vec<_> = runs.collect();
            commands.list(runs)
        })
    }

    pub(super) fn convolve(&mut self, value: Value, input: Value, convolution: &Convolution) {
        let (strip, width) = (self.cache.state(convolution.state.start), self.width(value));
        let convolving = Convolving {
            slots: float_slots(strip),
            runs: self.recurrences(),
            input: self.at(input),
            output: self.at(value),
            width: width as u32,
            taps: self.layout.vector(&convolution.taps),
        };
        let kernel =
            Kernel::Convolution { sharded: strip.bound().sharded, taps: convolution.taps.len() / width };
        let grid = [width.div_ceil(THREADS), self.step.runs.len(), 1];
        self.commands.dispatch(kernel, Some(&strip.bound().group), grid, convolving);
    }

    pub(super) fn delta_rule(&mut self, value: Value, rule: &DeltaRule) {
        let (strip, heads) = (self.cache.state(rule.state.start), rule.key_heads.len());
        let value_width = self.width(value) / heads;
        let delta = Delta {
            slots: float_slots(strip),
            runs: self.recurrences(),
            query: self.at(rule.query),
            key: self.at(rule.key),
            value: self.at(rule.value),
            log_decay: self.at(rule.log_decay),
            strength: self.at(rule.strength),
            output: self.at(value),
            key_heads: self.commands.list(rule.key_heads.iter().map(|&head| head as u32)),
            heads: heads as u32,
            key_row: self.width(rule.key) as u32,
            key_width: rule.key_width as u32,
            value_width: value_width as u32,
        };
        let held = rule.key_width.div_ceil(DELTA_TEAM).next_multiple_of(4);
        let grid = [(value_width * DELTA_TEAM).div_ceil(THREADS), heads, self.step.runs.len()];
        let kernel = Kernel::DeltaRule { sharded: strip.bound().sharded, held };
        self.commands.dispatch(kernel, Some(&strip.bound().group), grid, delta);
    }
}
