//! Each op over whole sequences, and its gradient.

mod activation;
mod attention;
mod delta_rule;
mod experts;
mod rows;

use std::ops::Range;

use chaski_program::{Lookup, Node, Op, Program, RopeId, Rows, Value};

use self::attention::Heads;
use self::delta_rule::Recurrence;
use crate::batch::Batch;
use crate::parameters::Gradients;
use crate::sheet::{Machine, Sheet};
use crate::vector::{add_products, add_scaled};
use crate::weights::Weights;

/// What ops run against.
pub(crate) struct Ops<'a> {
    program: &'a Program,
    weights: &'a Weights,
    pub machine: &'a Machine,
    pub batch: &'a Batch,
    /// The outputs whose logits are being made.
    pub scored: Range<usize>,
    /// For each rotary embedding, the angles at each position, and those that turn back.
    angles: Vec<[Sheet; 2]>,
}

impl<'a> Ops<'a> {
    pub fn new(program: &'a Program, weights: &'a Weights, batch: &'a Batch) -> Self {
        let (machine, longest) =
            (&weights.machine, batch.sequences.iter().map(Range::len).max().unwrap_or(0));
        let angles = program.ropes.iter().map(|rope| {
            [1.0, -1.0].map(|direction| {
                machine.fill(longest, 2 * rope.frequencies.len(), |position, angles| {
                    rope.angles(direction * position as f32, rope.magnitude, angles);
                })
            })
        });
        Self { program, weights, machine, batch, scored: 0..0, angles: angles.collect() }
    }

    pub fn forward(&self, node: &Node, inputs: &[&Sheet]) -> Sheet {
        let Self { machine, weights, .. } = *self;
        let copy = || machine.copy(inputs[0].grid());
        match &node.op {
            Op::Embed { table, by } => weights.look_up(*table, &self.looked_up(*by)),
            Op::Norm { norm, .. } => self.normalise(norm, inputs[0]),
            Op::Linear { projection, .. } => weights.project(projection, inputs[0].grid()),
            Op::HeadLinear { heads, .. } => {
                let project = |(head, projection)| {
                    weights.project(
                        projection,
                        inputs[0].grid().across(part(head, inputs[0].width / heads.len())),
                    )
                };
                self.side_by_side(&heads.iter().enumerate().map(project).collect::<Vec<_>>())
            }
            Op::Rope { rope, .. } => self.turned(*rope, 0, node.shape.rows, copy()),
            Op::Attention { slot, attention, .. } => {
                Heads::new(self, node, *slot, attention, inputs).forward()
            }
            Op::Add { .. } => machine.fill(inputs[0].rows(), node.shape.width, |row, sums| {
                let terms = inputs[0].row(row).iter().zip(inputs[1].row(row));
                sums.iter_mut().zip(terms).for_each(|(sum, (left, right))| *sum = left + right);
            }),
            Op::Scale { factors, .. } => {
                let mut result = copy();
                machine.scale(&mut result, factors);
                result
            }
            Op::Activate { function, .. } => self.activate(*function, inputs[0], inputs.get(1).copied()),
            Op::Join { parts, groups } => self.join(parts, *groups, inputs, node.shape.width),
            Op::Select { rows, .. } => machine.gather(inputs[0].grid(), &self.selected(*rows)),
            Op::Experts { experts, .. } => self.mix(experts, inputs[0], inputs[1]),
            Op::Convolve { convolution, .. } => self.convolve(&convolution.taps, inputs[0]),
            Op::DeltaRule(rule) => Recurrence::new(self, rule, inputs).forward(),
            Op::StoreKv { .. } => unreachable!("attention reads keys and values where they were made"),
            Op::Import { .. } => unreachable!("training runs a whole program"),
        }
    }

    /// Learns from the gradient of a node's result, and gives those of its inputs. If they are not
    /// `wanted`, it may give none. `inputs` is empty unless the node rereads them.
    pub fn backward(
        &self,
        gradients: &mut Gradients,
        node: &Node,
        inputs: &[&Sheet],
        mut slope: Sheet,
        wanted: bool,
    ) -> Vec<Sheet> {
        let Self { machine, weights, .. } = *self;
        let input = inputs.first().map(|input| input.grid());
        match &node.op {
            Op::Embed { table, by } => {
                weights.learn_rows(gradients, *table, &self.looked_up(*by), &slope);
                vec![]
            }
            Op::Norm { norm, .. } => vec![self.normalise_back(gradients, norm, inputs[0], slope)],
            Op::Linear { projection, .. } => {
                weights.project_back(gradients, projection, input, &slope, wanted).into_iter().collect()
            }
            Op::HeadLinear { heads, .. } => {
                let backs = heads.iter().enumerate().filter_map(|(head, projection)| {
                    let input = input.map(|input| input.across(part(head, input.columns() / heads.len())));
                    let slope = machine.copy(slope.grid().across(part(head, slope.width / heads.len())));
                    weights.project_back(gradients, projection, input, &slope, true)
                });
                vec![self.side_by_side(&backs.collect::<Vec<_>>())]
            }
            Op::Rope { rope, .. } => vec![self.turned(*rope, 1, node.shape.rows, slope)],
            Op::Attention { slot, attention, .. } => {
                Heads::new(self, node, *slot, attention, inputs).backward(gradients, &slope)
            }
            Op::Add { .. } => vec![machine.copy(slope.grid()), slope],
            Op::Scale { factors, .. } => {
                weights.learn(gradients, Some(factors), |sums| learn_factors(sums, &slope, inputs[0]));
                machine.scale(&mut slope, factors);
                vec![slope]
            }
            Op::Activate { function, .. } => {
                self.activate_back(*function, inputs[0], inputs.get(1).copied(), &slope)
            }
            Op::Join { parts, groups } => self.join_back(parts, *groups, &slope),
            Op::Select { input, rows } => {
                let mut back = self.zeros_like(*input);
                for (row, selected) in self.selected(*rows).into_iter().enumerate() {
                    back.row_mut(selected).copy_from_slice(slope.row(row));
                }
                vec![back]
            }
            Op::Experts { experts, .. } => self.mix_back(gradients, experts, inputs[0], inputs[1], &slope),
            Op::Convolve { convolution, .. } => {
                vec![self.convolve_back(gradients, &convolution.taps, inputs, &slope)]
            }
            Op::DeltaRule(rule) => Recurrence::new(self, rule, inputs).backward(&slope),
            Op::StoreKv { .. } => unreachable!("nothing reads its result"),
            Op::Import { .. } => unreachable!("training runs a whole program"),
        }
    }

    fn zeros_like(&self, value: Value) -> Sheet {
        let shape = self.program.main().shape(value);
        let rows = if shape.rows == Rows::Logits { self.scored.len() } else { self.batch.count(shape.rows) };
        self.machine.zeros(rows, shape.width)
    }

    fn looked_up(&self, by: Lookup) -> Vec<usize> {
        match by {
            Lookup::Input | Lookup::Token => self.batch.tokens.clone(),
            Lookup::Position => self.batch.positions.clone(),
            Lookup::Segment => vec![0; self.batch.tokens.len()],
        }
    }

    fn selected(&self, rows: Rows) -> Vec<usize> {
        if rows == Rows::Outputs { self.batch.outputs.clone() } else { self.scored.clone().collect() }
    }

    fn turned(&self, rope: RopeId, direction: usize, rows: Rows, mut sheet: Sheet) -> Sheet {
        let (angles, rope) = (&self.angles[rope.0][direction], &self.program.ropes[rope.0]);
        self.machine.each_row(&mut sheet, |row, heads| {
            rope.rotate(angles.row(self.batch.position(rows, row)), heads)
        });
        sheet
    }

    fn side_by_side(&self, pieces: &[Sheet]) -> Sheet {
        self.machine.fill(pieces[0].rows(), pieces.len() * pieces[0].width, |row, joined| {
            for (place, piece) in joined.chunks_exact_mut(pieces[0].width).zip(pieces) {
                place.copy_from_slice(piece.row(row));
            }
        })
    }

    /// Joins what was made for each sequence and, within it, each of `heads` heads. A head's rows
    /// are added to the columns of head `target(head)`, of which there are `targets`.
    fn merge_heads(
        &self,
        pieces: &[&Sheet],
        rows: Rows,
        targets: usize,
        target: impl Fn(usize) -> usize + Sync,
    ) -> Sheet {
        let (width, heads) = (pieces[0].width, pieces.len() / self.batch.sequences.len());
        let places = (0..self.batch.sequences.len()).flat_map(|sequence| {
            (0..self.batch.rows_of(rows, sequence).len()).map(move |row| (sequence, row))
        });
        let places: Vec<_> = places.collect();
        self.machine.fill(places.len(), targets * width, |index, sums| {
            let (sequence, row) = places[index];
            sums.fill(0.0);
            for (head, piece) in pieces[part(sequence, heads)].iter().enumerate() {
                add_scaled(&mut sums[part(target(head), width)], 1.0, piece.row(row));
            }
        })
    }
}

/// Part `index` of a row that is cut every `width`.
fn part(index: usize, width: usize) -> Range<usize> {
    index * width..(index + 1) * width
}

/// The gradient of factors that repeated along each row of `input`.
fn learn_factors(sums: &mut [f32], slope: &Sheet, input: &Sheet) {
    for (slope, input) in slope.chunks_exact(sums.len()).zip(input.chunks_exact(sums.len())) {
        add_products(sums, slope, input);
    }
}
