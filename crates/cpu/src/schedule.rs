//! Groups a pass's ops into stages, between which the threads wait for each other.
//!
//! Ops that treat each row apart run together, a row at a time, and end by preparing the operand
//! of the product that follows. Products of one input share that operand and one stage.

use std::ops::Range;

use chaski_program::{Op, Pass, Plan, Program, Projection, RopeId, Rows, Shape, Value};

use crate::matrix::{Layout, layout_of};

/// An index into [`Schedule::buffers`].
pub type BufferId = usize;

/// Part of a row stage.
pub enum RowWork {
    /// A node, with the buffer of its angles if it rotates.
    Node {
        index: usize,
        angles: Option<BufferId>,
    },
    Angles {
        rope: RopeId,
        buffer: BufferId,
    },
    Prepare(Prepare),
}

/// Makes some columns of a value an operand.
pub struct Prepare {
    pub input: Value,
    pub columns: Range<usize>,
    pub layout: &'static dyn Layout,
    pub operand: Operand,
}

/// Some columns of a buffer's worth of prepared rows. It is laid out apart from the other columns.
#[derive(Clone, Copy)]
pub struct Operand {
    pub buffer: BufferId,
    /// Words of each row that belong to operands before it.
    pub before: usize,
    pub words: usize,
}

pub struct Product {
    pub projection: Projection,
    pub operand: Operand,
    pub result: Value,
    pub first_column: usize,
}

/// The buffers of a mixture. Each has a row for each of a token's choices.
pub struct ExpertBuffers {
    pub operands: BufferId,
    /// Words for each operand's row, enough for any expert's.
    pub operand_words: usize,
    /// The results of `gate` and `up`.
    pub inner: BufferId,
    pub outer: BufferId,
}

pub enum Work {
    Rows(Vec<RowWork>),
    Products(Vec<Product>),
    Experts(ExpertBuffers),
    /// Attention, or a recurrent op.
    Sequences,
}

pub struct Stage {
    pub work: Work,
    pub rows: Rows,
    /// The nodes that it completes.
    pub nodes: Range<usize>,
}

pub struct Schedule {
    pub plan: Plan,
    /// The plan's buffers, and then ours.
    pub buffers: Vec<Shape>,
    pub stages: Vec<Stage>,
}

impl Schedule {
    /// Unless it is `fused`, each node has stages of its own, so that its result can be watched.
    pub fn new(program: &Program, pass: &Pass, fused: bool) -> Self {
        let plan = Plan::new(pass);
        let schedule = Self { buffers: plan.buffers().to_vec(), plan, stages: Vec::new() };
        let mut writer = Writer { program, pass, fused, schedule, scratch: Vec::new(), angles: Vec::new() };
        let mut index = 0;
        while index < pass.nodes.len() {
            index = writer.add(index);
        }
        writer.schedule
    }

    /// Where each buffer lies among the numbers of one arena.
    pub fn extents(&self, count: impl Fn(Rows) -> usize) -> impl Iterator<Item = Range<usize>> {
        self.buffers.iter().scan(0, move |end: &mut usize, shape| {
            let start = end.next_multiple_of(16);
            *end = start + count(shape.rows) * shape.width;
            Some(start..*end)
        })
    }

    pub fn arena_bytes(&self, count: impl Fn(Rows) -> usize) -> usize {
        self.extents(count).last().map_or(0, |extent| extent.end * size_of::<f32>())
    }
}

/// What a buffer of ours holds. None outlives its op, so each is as wide as its widest use.
#[derive(Clone, Copy, PartialEq)]
enum Scratch {
    Operands,
    ExpertInner,
    ExpertOuter,
}

struct Writer<'a> {
    program: &'a Program,
    pass: &'a Pass,
    fused: bool,
    schedule: Schedule,
    scratch: Vec<((Scratch, Rows), BufferId)>,
    angles: Vec<(RopeId, BufferId)>,
}

impl Writer<'_> {
    /// Schedules the node at `index` and any that fuse with it, and returns the next index.
    fn add(&mut self, index: usize) -> usize {
        let node = &self.pass.nodes[index];
        let (rows, mut nodes) = (node.shape.rows, index..index + 1);
        let work = match &node.op {
            Op::Linear { input, .. } => {
                while self.joins_products(*input, &nodes) {
                    nodes.end += 1;
                }
                self.products(*input, nodes.clone(), 1)
            }
            Op::HeadLinear { input, heads } => self.products(*input, nodes.clone(), heads.len()),
            Op::Experts { experts, .. } => {
                let projections = node.op.projections();
                let widest = projections.iter().map(|projection| self.operand_words(projection)).max();
                let operand_words = widest.expect("a mixture has experts");
                let inner = self.program.matrices[experts.experts[0].gate.matrix.0].rows();
                let mut buffer = |kind, width| self.scratch(kind, rows, experts.routing.chosen * width);
                Work::Experts(ExpertBuffers {
                    operands: buffer(Scratch::Operands, 2 * operand_words),
                    operand_words,
                    inner: buffer(Scratch::ExpertInner, 2 * inner),
                    outer: buffer(Scratch::ExpertOuter, node.shape.width),
                })
            }
            Op::Attention { .. } | Op::Convolve { .. } | Op::DeltaRule(_) => Work::Sequences,
            op => {
                let angles =
                    if let Op::Rope { rope, .. } = op { Some(self.angles(*rope, index)) } else { None };
                self.add_row_work(RowWork::Node { index, angles }, rows, nodes.clone());
                return nodes.end;
            }
        };
        self.schedule.stages.push(Stage { work, rows, nodes: nodes.clone() });
        nodes.end
    }

    fn joins_products(&self, input: Value, nodes: &Range<usize>) -> bool {
        let buffer = |index: usize| self.schedule.plan.buffer_of(Value(index));
        let next = self.pass.nodes.get(nodes.end).map(|node| &node.op);
        self.fused
            && matches!(next, Some(Op::Linear { input: other, .. }) if *other == input)
            && nodes.clone().all(|index| buffer(index) != buffer(nodes.end))
    }

    /// The products of some nodes, each of which cuts `input` into `pieces`.
    fn products(&mut self, input: Value, nodes: Range<usize>, pieces: usize) -> Work {
        let Shape { rows, width } = self.pass.shape(input);
        let (mut products, mut prepared, mut before) = (Vec::new(), Vec::new(), 0);
        for index in nodes.clone() {
            let mut first_column = 0;
            for (piece, projection) in self.pass.nodes[index].op.projections().into_iter().enumerate() {
                let matrix = &self.program.matrices[projection.matrix.0];
                let key = (matrix.weight_type(), piece);
                let known = prepared.iter().find(|(other, _)| *other == key).map(|&(_, operand)| operand);
                let operand = known.unwrap_or_else(|| {
                    let words = self.operand_words(projection);
                    let operand = Operand {
                        buffer: self.scratch(Scratch::Operands, rows, before + words),
                        before,
                        words,
                    };
                    let columns = piece * width / pieces..(piece + 1) * width / pieces;
                    let work =
                        RowWork::Prepare(Prepare { input, columns, layout: layout_of(key.0), operand });
                    self.add_row_work(work, rows, nodes.start..nodes.start);
                    prepared.push((key, operand));
                    before += words;
                    operand
                });
                products.push(Product {
                    projection: projection.clone(),
                    operand,
                    result: Value(index),
                    first_column,
                });
                first_column += matrix.rows();
            }
        }
        Work::Products(products)
    }

    fn operand_words(&self, projection: &Projection) -> usize {
        let matrix = &self.program.matrices[projection.matrix.0];
        layout_of(matrix.weight_type()).operand_words(matrix.columns())
    }

    fn add_row_work(&mut self, work: RowWork, rows: Rows, nodes: Range<usize>) {
        match self.schedule.stages.last_mut() {
            Some(Stage { work: Work::Rows(list), rows: same, nodes: done })
                if *same == rows && (self.fused || nodes.is_empty()) =>
            {
                list.push(work);
                done.end = nodes.end;
            }
            _ => self.schedule.stages.push(Stage { work: Work::Rows(vec![work]), rows, nodes }),
        }
    }

    fn new_buffer(&mut self, rows: Rows, width: usize) -> BufferId {
        self.schedule.buffers.push(Shape { rows, width });
        self.schedule.buffers.len() - 1
    }

    fn scratch(&mut self, kind: Scratch, rows: Rows, width: usize) -> BufferId {
        let known = self.scratch.iter().find(|(key, _)| *key == (kind, rows)).map(|&(_, buffer)| buffer);
        let buffer = known.unwrap_or_else(|| {
            let buffer = self.new_buffer(rows, 0);
            self.scratch.push(((kind, rows), buffer));
            buffer
        });
        let shape = &mut self.schedule.buffers[buffer];
        shape.width = shape.width.max(width);
        buffer
    }

    /// A rope's angles are worked out once a step, where they are first needed.
    fn angles(&mut self, rope: RopeId, index: usize) -> BufferId {
        let known = self.angles.iter().find(|(other, _)| *other == rope).map(|&(_, buffer)| buffer);
        known.unwrap_or_else(|| {
            let buffer = self.new_buffer(Rows::Tokens, 2 * self.program.ropes[rope.0].frequencies.len());
            self.angles.push((rope, buffer));
            self.add_row_work(RowWork::Angles { rope, buffer }, Rows::Tokens, index..index);
            buffer
        })
    }
}
