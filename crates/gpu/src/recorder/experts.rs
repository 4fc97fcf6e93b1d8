//! Mixtures of experts. The host never learns which were chosen.

use chaski_program::{Experts, Routing, Scoring, Value};

use super::Recorder;
use super::products::{Input, Routed, Target};
use super::rows::activation;
use crate::commands::Span;
use crate::kernels::Kernel;
use crate::records::{Activate, Grouping, Mix, NONE, Route};

/// The scratch for the choices, the experts' lists, and the results of the three products.
pub fn expert_floats(mixture: &Experts, rows: usize, inner: usize, width: usize) -> [usize; 5] {
    let members = rows * mixture.routing.chosen;
    [2 * members, mixture.experts.len() * (rows + 1), members * inner, members * inner, members * width]
}

impl Recorder<'_> {
    pub(super) fn experts(&mut self, node: Value, input: Value, scores: Value, mixture: &Experts) {
        // An op that is still pending may read the scratch.
        self.commands.end_stage();
        let (span, width, inner) = (self.span(node), self.width(node), self.pieces(node)[0].rows);
        let (rows, chosen, experts) = (span.rows.len(), mixture.routing.chosen, mixture.experts.len());
        let [choices, lists, gates, ups, results] =
            expert_floats(mixture, rows, inner, width).map(|floats| self.scratch(floats));
        self.route(scores, &mixture.routing, choices);

        let meets = rows > 1 && rows * chosen > experts / 2;
        if meets {
            let grouping = Grouping { choices, lists, rows: rows as u32, chosen: chosen as u32 };
            self.commands.dispatch(Kernel::Grouping, None, [experts, 1, 1], grouping);
        }
        let routed = Routed {
            choices,
            lists: if meets { lists } else { NONE },
            experts,
            rows,
            chosen,
            sharing: chosen,
        };
        let target = |projection, output, outputs| Target {
            node,
            projection,
            group: 0,
            output,
            output_stride: outputs,
            outputs,
        };
        let first = Input { span: span.clone(), address: self.at(input), groups: 1, columns: width };
        self.multiply(&first, &[target(0, gates, inner), target(1, ups, inner)], Some(routed));

        let second = Input {
            span: Span { rows: 0..rows * chosen, ..span },
            address: gates,
            groups: 1,
            columns: inner,
        };
        let gate = Activate { output: gates, input: gates, gated: ups, ..activation(mixture.activation) };
        self.commands.row_op(
            &second.span,
            inner,
            inner,
            Activate { width: inner as u32, input_width: inner as u32, ..gate },
        );
        self.multiply(&second, &[target(2, results, width)], Some(Routed { sharing: 1, ..routed }));

        let mix = Mix { output: self.at(node), width: width as u32, choices, chosen: chosen as u32, results };
        self.commands.row_op(&span, width, width, mix);
    }

    fn route(&mut self, scores: Value, routing: &Routing, choices: u32) {
        let [groups, kept, summed] = routing
            .groups
            .map_or([1; 3], |groups| [groups.count, groups.kept, groups.summed].map(|count| count as u32));
        let op = Route {
            choices,
            scores: self.at(scores),
            experts: self.width(scores) as u32,
            chosen: routing.chosen as u32,
            softmax: u32::from(routing.scoring == Scoring::Softmax),
            bias: self.layout.vector(&routing.choice_bias),
            groups,
            kept,
            summed,
            normalises: u32::from(routing.normalise),
            factors: self.layout.vector(&routing.factors),
            factor_count: routing.factors.len() as u32,
        };
        self.commands.row_op(&self.span(scores), self.width(scores), 1, op);
    }
}
