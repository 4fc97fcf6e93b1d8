//! The ops. Each gives one value, and no row of it depends on another sequence's rows.

use std::ops::Range;

use crate::{KvSlot, MatrixId, RopeId, Routing, Rows, Value, Vector};

/// What a node computes.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Op {
    /// For each token, a row of `table`.
    Embed { table: MatrixId, by: Lookup },
    /// See [`Norm`].
    Norm { input: Value, norm: Norm },
    /// A product with a matrix. Back ends fuse neighbours that read the same input.
    Linear { input: Value, projection: Projection },
    /// Cuts a row into equal parts, one for each projection, and joins their products.
    HeadLinear { input: Value, heads: Vec<Projection> },
    /// Rotates each head by its token's position. Its rows are tokens or outputs.
    Rope { input: Value, rope: RopeId },
    /// Writes keys and values to their tokens' cells. Its result has no columns.
    StoreKv { key: Value, value: Value, slot: KvSlot },
    /// Attention over the cells of `slot`, with the step's own already stored. Its rows are tokens
    /// or outputs.
    Attention { query: Value, slot: KvSlot, attention: Attention },
    /// `left + right`.
    Add { left: Value, right: Value },
    /// Multiplies by `factors`, which repeat along the row.
    Scale { input: Value, factors: Vector },
    /// `function(input)`, times `gated` if there is one. An input of one column then covers it all.
    Activate { input: Value, function: Activation, gated: Option<Value> },
    /// Cuts each part's row into `groups` equal pieces, and for each group in turn joins the
    /// chosen columns of the parts' pieces. This slices, concatenates and splits heads.
    Join { parts: Vec<Part>, groups: usize },
    /// Keeps only `rows`: the outputs among the tokens, or those among the outputs that want logits.
    Select { input: Value, rows: Rows },
    /// A mixture of feed-forward networks, chosen by each row of `scores`.
    Experts { input: Value, scores: Value, experts: Experts },
    /// See [`Convolution`].
    Convolve { input: Value, convolution: Convolution },
    /// See [`DeltaRule`].
    DeltaRule(DeltaRule),
    /// Rows that an earlier piece computed: [`Step::imports`](crate::Step::imports) at `slot`.
    Import { slot: usize },
}

impl Op {
    /// The values that it reads.
    pub fn inputs(&self) -> Vec<Value> {
        match self {
            Self::Embed { .. } | Self::Import { .. } => vec![],
            Self::Norm { input, .. }
            | Self::Linear { input, .. }
            | Self::HeadLinear { input, .. }
            | Self::Rope { input, .. }
            | Self::Attention { query: input, .. }
            | Self::Scale { input, .. }
            | Self::Select { input, .. }
            | Self::Convolve { input, .. } => vec![*input],
            Self::StoreKv { key: left, value: right, .. }
            | Self::Add { left, right }
            | Self::Experts { input: left, scores: right, .. } => vec![*left, *right],
            Self::Activate { input, gated, .. } => [*input].into_iter().chain(*gated).collect(),
            Self::Join { parts, .. } => parts.iter().map(|part| part.value).collect(),
            Self::DeltaRule(rule) => vec![rule.query, rule.key, rule.value, rule.log_decay, rule.strength],
        }
    }

    /// The products that it makes.
    pub fn projections(&self) -> Vec<&Projection> {
        match self {
            Self::Linear { projection, .. } => vec![projection],
            Self::HeadLinear { heads, .. } => heads.iter().collect(),
            Self::Experts { experts, .. } => {
                experts.experts.iter().flat_map(|expert| [&expert.gate, &expert.up, &expert.down]).collect()
            }
            _ => vec![],
        }
    }

    /// The matrices that it reads.
    pub fn matrices(&self) -> Vec<MatrixId> {
        match self {
            Self::Embed { table, .. } => vec![*table],
            _ => self.projections().iter().map(|projection| projection.matrix).collect(),
        }
    }

    /// A lower-case word for its kind.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::Norm { .. } => "norm",
            Self::Linear { .. } => "linear",
            Self::HeadLinear { .. } => "head_linear",
            Self::Rope { .. } => "rope",
            Self::StoreKv { .. } => "store_kv",
            Self::Attention { .. } => "attention",
            Self::Add { .. } => "add",
            Self::Scale { .. } => "scale",
            Self::Activate { .. } => "activate",
            Self::Join { .. } => "join",
            Self::Select { .. } => "select",
            Self::Experts { .. } => "experts",
            Self::Convolve { .. } => "convolve",
            Self::DeltaRule(_) => "delta_rule",
            Self::Import { .. } => "import",
        }
    }
}

/// What chooses an embedding's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The token. A step that brings embeddings supplies the rows itself.
    Input,
    /// The token, for a table besides the input's. A step that brings embeddings gets row 0.
    Token,
    /// The token's position.
    Position,
    /// Which text of a pair the token belongs to.
    Segment,
}

/// A matrix and the bias that is added to its product.
#[derive(Clone, Debug)]
pub struct Projection {
    /// A row for each output.
    pub matrix: MatrixId,
    /// Multiplies the product, before the bias. Types such as NVFP4 keep one beside each matrix.
    pub scale: f32,
    /// A number for each output.
    pub bias: Option<Vector>,
}

impl Projection {
    /// One with a scale of 1.
    pub fn new(matrix: MatrixId, bias: Option<Vector>) -> Self {
        Self { matrix, scale: 1.0, bias }
    }
}

/// Whether a norm removes the mean first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// `x / sqrt(mean(x²) + epsilon)`.
    Rms,
    /// The same, after subtracting the mean.
    Layer,
}

/// Normalises each `group` columns of a row apart, then scales and shifts them.
#[derive(Clone, Debug)]
pub struct Norm {
    /// Which norm.
    pub kind: NormKind,
    /// The row's width, or a head's.
    pub group: usize,
    /// Keeps the divisor from zero.
    pub epsilon: f32,
    /// As long as a group or as the row.
    pub weight: Option<Vector>,
    /// As long as a group or as the row.
    pub bias: Option<Vector>,
}

/// A function of one number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `x`, which makes a gate a plain product.
    Identity,
    /// `x * sigmoid(x)`.
    Silu,
    /// GELU by the error function.
    Gelu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `max(x, 0)`.
    Relu,
    /// `max(x, 0)²`.
    ReluSquared,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `ln(1 + exp(x))`.
    Softplus,
    /// `cap * tanh(x / cap)`; plain tanh with a cap of 1.
    SoftCap(f32),
    /// `x`, held within `±limit`.
    Clamp(f32),
    /// `m * sigmoid(sharpness * m)` for `m = min(x, limit)`. What it gates is clamped to
    /// `±limit` and raised by 1.
    ClampedSwish {
        /// The sigmoid's slope.
        sharpness: f32,
        /// Bounds both factors.
        limit: f32,
    },
}

/// Some columns of each group of a value; see [`Op::Join`].
#[derive(Clone, Debug)]
pub struct Part {
    /// Where they come from.
    pub value: Value,
    /// Counted from the start of a group.
    pub columns: Range<usize>,
}

/// How queries weigh the cached cells. Distances are counted in cells.
#[derive(Clone, Debug, Default)]
pub struct Attention {
    /// Multiplies each dot product.
    pub scale: f32,
    /// Raises the scale for later queries.
    pub scale_growth: Option<ScaleGrowth>,
    /// A query sees only cells at a distance below this, its own being at 0.
    pub window: Option<usize>,
    /// Bounds scores by `cap * tanh(score / cap)`, before the bias.
    pub soft_cap: Option<f32>,
    /// Added to each score.
    pub bias: Option<ScoreBias>,
    /// For each head, a score that takes part in the softmax and has no value.
    pub sinks: Option<Vector>,
    /// Sees all that the encoder pass stored, instead of its own sequence.
    pub cross: bool,
}

impl Attention {
    /// What multiplies the dot products of the query in `cell`.
    pub fn scale_at(&self, cell: usize) -> f32 {
        let growth = |growth: ScaleGrowth| 1.0 + growth.rate * ((cell / growth.period) as f32).ln_1p();
        self.scale * self.scale_growth.map_or(1.0, growth)
    }
}

/// A factor of `1 + rate * ln(1 + floor(cell / period))`.
#[derive(Clone, Copy, Debug)]
pub struct ScaleGrowth {
    /// How fast it grows.
    pub rate: f32,
    /// Cells between its steps.
    pub period: usize,
}

/// A term of a score that depends on the key's cell less the query's.
#[derive(Clone, Debug)]
pub enum ScoreBias {
    /// ALiBi: minus the head's slope times the distance.
    Slopes(Vector),
    /// For each head in turn, the terms for offsets from `-reach` to `reach`. Further ones clamp.
    Table {
        /// The furthest offset with an entry of its own.
        reach: usize,
        /// `2 * reach + 1` for each head.
        terms: Vector,
    },
}

impl ScoreBias {
    /// The term for a key that lies `offset` cells after the query.
    #[inline]
    pub fn term(&self, head: usize, offset: isize) -> f32 {
        match self {
            Self::Slopes(slopes) => -slopes[head] * offset.abs() as f32,
            Self::Table { reach, terms } => {
                let index = reach.saturating_add_signed(offset).min(2 * reach);
                terms[head * (2 * reach + 1) + index]
            }
        }
    }
}

/// The sum of the chosen experts' results, each times its routing weight, in order of choice.
#[derive(Clone, Debug)]
pub struct Experts {
    /// All of one shape.
    pub experts: Vec<Expert>,
    /// Applied to `gate`, and gating `up`.
    pub activation: Activation,
    /// How scores become choices.
    pub routing: Routing,
}

/// `down(activation(gate(x)) * up(x))`.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the formula explains the fields")]
pub struct Expert {
    pub gate: Projection,
    pub up: Projection,
    pub down: Projection,
}

/// A short causal convolution along the sequence, each column apart.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// A row of weights for each tap, the oldest input's first.
    pub taps: Vector,
    /// Where the sequence's state holds the last `taps - 1` input rows, oldest first.
    pub state: Range<usize>,
}

/// The gated delta rule. Each value head keeps a matrix `S` with a row for each key column, and
/// for each token in turn: `S *= exp(log_decay)`, `S += key ⊗ strength * (value - keyᵀ S)`, and
/// the result is `queryᵀ S`.
#[derive(Clone, Debug)]
pub struct DeltaRule {
    /// Heads of `key_width`, already normalised and scaled.
    pub query: Value,
    /// Heads of `key_width`, already normalised.
    pub key: Value,
    /// One head for each entry of `key_heads`.
    pub value: Value,
    /// A column for each value head.
    pub log_decay: Value,
    /// A column for each value head.
    pub strength: Value,
    /// Columns in a query or key head.
    pub key_width: usize,
    /// For each value head, the query and key head that it reads.
    pub key_heads: Vec<usize>,
    /// Where the sequence's state holds the heads' matrices.
    pub state: Range<usize>,
}
