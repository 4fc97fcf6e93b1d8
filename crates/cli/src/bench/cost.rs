//! The least time in which this machine could run a case, by counting the program's work.

use std::ops::Range;

use chaski::formats::WeightType;
use chaski_cpu::{Footprint, Limits};
use chaski_program::{BlockKind, Op, Program, Retention, Rows};

/// Work that no implementation can avoid.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// Weights and cached cells read.
    bytes: f64,
    int8_macs: f64,
    float_macs: f64,
    bf16_macs: f64,
}

impl Cost {
    /// One pass over the weights, in which each of `sequences` fills `cells` and wants the logits
    /// of `outputs` of them.
    pub fn of_pass(
        program: &Program,
        footprint: &Footprint,
        sequences: usize,
        cells: Range<usize>,
        outputs: usize,
    ) -> Self {
        let (pass, mut cost) = (program.main(), Self::default());
        for node in &pass.nodes {
            let rows =
                (sequences * if node.shape.rows == Rows::Tokens { cells.len() } else { outputs }) as f64;
            let used = match &node.op {
                Op::Experts { experts, .. } => experts.routing.chosen as f64 / experts.experts.len() as f64,
                _ => 1.0,
            };
            for projection in node.op.projections() {
                let matrix = &program.matrices[projection.matrix.0];
                let macs = match matrix.weight_type() {
                    WeightType::BF16 => &mut cost.bf16_macs,
                    float if float.block_weights() == 1 => &mut cost.float_macs,
                    _ => &mut cost.int8_macs,
                };
                *macs += used * rows * (matrix.rows() * matrix.columns()) as f64;
                // An expert is read unless every row passes it over.
                cost.bytes += (1.0 - (1.0 - used).powf(rows)) * matrix.byte_len() as f64;
            }
            match &node.op {
                Op::Attention { query, attention, .. } => {
                    let seen = cells.clone().map(|cell| attention.window.unwrap_or(usize::MAX).min(cell + 1));
                    let width = pass.shape(*query).width + node.shape.width;
                    cost.float_macs += (sequences * seen.sum::<usize>() * width) as f64;
                }
                // Each number of the state decays, is read twice, and is added to.
                Op::DeltaRule(rule) => cost.float_macs += 4.0 * rows * rule.state.len() as f64,
                _ => {}
            }
        }
        cost.bytes += (sequences * cached_bytes(program, footprint, cells.end)) as f64;
        cost
    }

    /// Its time at best, and whether reading memory takes longer than the arithmetic.
    pub fn seconds(self, limits: &Limits) -> (f64, bool) {
        let reading = self.bytes / limits.read_bytes_per_second;
        let arithmetic = self.int8_macs / limits.int8_macs_per_second
            + self.float_macs / limits.float_macs_per_second
            + self.bf16_macs / limits.bf16_macs_per_second;
        (reading.max(arithmetic), reading > arithmetic)
    }
}

/// What a sequence of `len` tokens reads of its cache in a pass.
fn cached_bytes(program: &Program, footprint: &Footprint, len: usize) -> usize {
    let pages = program.cache.groups.iter().enumerate().map(|(index, group)| {
        let cells = if let Retention::Window(window) = group.retention { len.min(window) } else { len };
        cells * footprint.cell_bytes(BlockKind::Page(index))
    });
    pages.sum::<usize>() + footprint.cell_bytes(BlockKind::State)
}
