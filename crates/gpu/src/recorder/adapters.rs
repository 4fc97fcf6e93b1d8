//! LoRAs and control vectors, which each row chooses for itself.

use std::sync::Arc;

use chaski_program::{Adapter, Factor, Rows, RunError, Step, Value};

use super::Recorder;
use super::products::{Input, Routed, Target};
use crate::commands::Commands;
use crate::kernels::{Kernel, THREADS};
use crate::low_rank::Resident;
use crate::model::Loaded;
use crate::records::{Adapted, Adapting, NONE, Offset, Record, Term};

/// The rows that have one adapter in the same place among theirs.
#[derive(Clone)]
pub struct Users {
    adapter: Arc<Adapter>,
    resident: Arc<Resident>,
    count: usize,
    /// Lists each one's row and scale.
    listed: u32,
    /// Lists every row's scale, which is 0 for the others.
    scales: u32,
}

impl Users {
    pub fn of(
        model: &Loaded,
        step: &Step,
        rows: Rows,
        commands: &mut Commands,
    ) -> Result<Vec<Self>, RunError> {
        let mut all = Vec::new();
        for place in 0..step.runs.iter().map(|run| run.adapters.len()).max().unwrap_or(0) {
            let chosen: Vec<_> =
                (0..step.count(rows)).map(|row| step.adapters(rows, row).get(place)).collect();
            let first = all.len();
            for adapter in chosen.iter().flatten().map(|scaled| &scaled.adapter) {
                if all[first..].iter().any(|users: &Self| Arc::ptr_eq(&users.adapter, adapter)) {
                    continue;
                }
                let scales = chosen.iter().map(|scaled| {
                    scaled.filter(|scaled| Arc::ptr_eq(&scaled.adapter, adapter)).map(|scaled| scaled.scale)
                });
                let listed =
                    (0..).zip(scales.clone()).filter_map(|(row, scale)| Some([row, scale?.to_bits()]));
                all.push(Self {
                    adapter: Arc::clone(adapter),
                    resident: model.resident(adapter)?,
                    count: listed.clone().count(),
                    listed: commands.list(listed),
                    scales: commands.list(scales.map(|scale| scale.unwrap_or(0.0))),
                });
            }
        }
        Ok(all)
    }
}

impl Recorder<'_> {
    /// Adds the adapters' changes to products that were just recorded.
    pub(super) fn adapt(&mut self, input: &Input, targets: &[Target], routed: Option<Routed>) {
        let (scratch_end, chosen) = (self.scratch_end, routed.map_or(1, |routed| routed.chosen));
        for users in self.users[input.span.kind as usize].clone() {
            let terms_of =
                |target: &Target| users.resident.nodes.get(&(self.pass_index, target.node)).copied();
            let changed: Vec<_> =
                targets.iter().filter_map(|target| Some((terms_of(target)?, target))).collect();
            for changed in changed.chunk_by(|(a, _), (b, _)| a.buffer == b.buffer) {
                let jobs = changed.iter().map(|(terms, target)| Adapted {
                    term: (terms.address + target.projection * Term::WORDS) as u32,
                    input: input.address + (target.group * input.columns) as u32,
                    output: target.output,
                    output_stride: target.output_stride as u32,
                    outputs: target.outputs as u32,
                });
                let (most_rank, most_outputs) = changed.iter().fold((0, 0), |most, (terms, target)| {
                    (terms.most_rank.max(most.0), target.outputs.max(most.1))
                });
                let members = users.count * chosen;
                self.scratch_end = scratch_end;
                let adapting = Adapting {
                    jobs: self.commands.list(jobs),
                    job_count: changed.len() as u32,
                    users: users.listed,
                    choices: routed.map_or(NONE, |routed| routed.choices),
                    chosen: chosen as u32,
                    sharing: routed.map_or(1, |routed| routed.sharing as u32),
                    columns: input.columns as u32,
                    input_stride: (input.groups * input.columns) as u32,
                    lowered: self.scratch(members * changed.len() * most_rank),
                    most_rank: most_rank as u32,
                    raises: 0,
                };
                let binding = Some(&users.resident.buffers[changed[0].0.buffer].group);
                for (raises, across) in
                    (0..).zip([most_rank / Factor::BAND, most_outputs.div_ceil(2 * THREADS)])
                {
                    let grid = [across, members, changed.len()];
                    self.commands.dispatch(Kernel::LowRank, binding, grid, Adapting { raises, ..adapting });
                }
            }
        }
    }

    /// Adds the control vectors to a node that was just recorded.
    pub(super) fn offset(&mut self, value: Value) {
        let (span, width, output) = (self.span(value), self.width(value), self.at(value));
        for users in &self.users[span.kind as usize] {
            let change = users.adapter.change(self.step.role, value);
            let Some(terms) = change.and_then(|change| change.offset.as_ref()) else { continue };
            let op = Offset {
                output,
                width: width as u32,
                terms: self.commands.numbers(terms),
                scales: users.scales,
            };
            self.commands.row_op(&span, width, width, op);
        }
    }
}
