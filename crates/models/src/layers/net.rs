//! A program being written, and the weights that it draws on.

use chaski_formats::Tensor;
use chaski_program::{
    Builder, KvSlot, Lookup, MatrixId, Norm, NormKind, Op, Program, Projection, Retention, Value, Vector,
};

use super::Linear;
use crate::source::{Settings, Source, Weights};
use crate::{BuildOptions, Description, Error, Kind, Result};

/// Inside a layer, the names that its methods take are relative to the layer.
pub(crate) struct Net<'a> {
    pub ops: Builder,
    pub settings: &'a Settings,
    pub description: &'a Description,
    pub options: BuildOptions,
    /// The index of the layer being written.
    pub layer: usize,
    /// Whether later layers need only the output rows of this one's result.
    pub is_last_layer: bool,
    /// Set while writing an encoder, whose layers all store their keys and values in one slot.
    pub scratch: Option<(Retention, Option<KvSlot>)>,
    pub weights: Weights,
    scope: String,
    norm_kind: NormKind,
    epsilon: f32,
    token_table: Option<MatrixId>,
}

impl<'a> Net<'a> {
    pub fn new(source: &'a Source, description: &'a Description, options: BuildOptions) -> Result<Self> {
        let settings = &source.settings;
        let epsilon = settings.positive("attention.layer_norm_rms_epsilon")?;
        let epsilon = epsilon.or(settings.positive("attention.layer_norm_epsilon")?);
        Ok(Self {
            ops: Builder::default(),
            settings,
            description,
            options,
            layer: 0,
            is_last_layer: false,
            scratch: (description.kind == Kind::Encoder).then_some((Retention::All, None)),
            weights: source.weights()?,
            scope: String::new(),
            norm_kind: source.architecture.norm,
            epsilon: settings.required("attention.layer_norm_epsilon", epsilon)?,
            token_table: None,
        })
    }

    pub fn finish(mut self) -> Result<Program> {
        let program = self.ops.finish().map_err(Error::Program)?;
        // Layers past the last draft tokens, and input scales serve only 4-bit activations.
        let drafts = self.settings.optional_count("nextn_predict_layers")?.unwrap_or(0);
        let drafts = self.description.layers..self.description.layers + drafts;
        let layer_of = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse().ok();
        self.weights.discard(|name| {
            name.ends_with(".input_scale") || layer_of(name).is_some_and(|layer| drafts.contains(&layer))
        });
        self.weights.check_all_taken(self.description.architecture)?;
        Ok(program)
    }

    pub fn set_scope(&mut self, scope: String) {
        self.ops.set_scope(&scope);
        self.scope = scope;
    }

    pub fn width(&self, value: Value) -> usize {
        self.ops.shape(value).width
    }

    /// Whether `name` has weights that have not been taken yet.
    pub fn has(&self, name: &str) -> bool {
        self.weights.get(&format!("{}{name}.weight", self.scope)).is_some()
    }

    /// Drops the tensors whose names start this way, which the model does not need.
    pub fn discard(&mut self, start: &str) {
        let start = format!("{}{start}", self.scope);
        self.weights.discard(|name| name.starts_with(&start));
    }

    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        self.weights.take(&format!("{}{name}", self.scope))
    }

    pub fn optional_tensor(&mut self, name: &str) -> Option<Tensor> {
        self.weights.take_optional(&format!("{}{name}", self.scope))
    }

    pub fn vector(&mut self, name: &str) -> Result<Vector> {
        Ok(self.tensor(name)?.to_f32().into())
    }

    pub fn optional_vector(&mut self, name: &str) -> Option<Vector> {
        self.optional_tensor(name).map(|tensor| tensor.to_f32().into())
    }

    /// Adds a matrix, converted if the options ask for that.
    pub fn matrix(&mut self, tensor: Tensor) -> Result<MatrixId> {
        let is_float = tensor.weight_type().coding().is_none();
        let fits = |to: &chaski_formats::WeightType| tensor.columns().is_multiple_of(to.block_weights());
        let tensor = match self.options.quant.filter(fits) {
            Some(to) if is_float => tensor.converted(to)?,
            _ => tensor,
        };
        Ok(self.ops.matrix(tensor))
    }

    /// Each token's row of the input table.
    pub fn embed(&mut self) -> Result<Value> {
        let table = self.token_table()?;
        let rows = self.ops.push_named("token_embd", Op::Embed { table, by: Lookup::Input });
        Ok(self.ops.scale(rows, self.settings.positive("embedding_scale")?.unwrap_or(1.0)))
    }

    /// A second table of tokens, converted like the first.
    pub fn embed_from(&mut self, name: &str) -> Result<Value> {
        let table = self.tensor(&format!("{name}.weight"))?;
        let table = self.matrix(table)?;
        Ok(self.ops.push_named(name, Op::Embed { table, by: Lookup::Token }))
    }

    /// Adds the rows of a small table, such as that of positions, which is never converted.
    pub fn add_embedding(&mut self, x: Value, name: &str, by: Lookup) -> Result<Value> {
        let table = self.tensor(&format!("{name}.weight"))?;
        let table = self.ops.matrix(table);
        let rows = self.ops.push_named(name, Op::Embed { table, by });
        Ok(self.ops.add(x, rows))
    }

    /// A score for each token, from the input table if the model has no other.
    pub(super) fn score_tokens(&mut self, input: Value) -> Result<Value> {
        if self.has("output") {
            return Linear::take(self, "output")?
                .expect_rows(self.description.vocabulary)?
                .apply(self, input);
        }
        let projection =
            Projection { matrix: self.token_table()?, bias: self.optional_vector("output.bias") };
        Ok(self.ops.push_named("output", Op::Linear { input, projection }))
    }

    fn token_table(&mut self) -> Result<MatrixId> {
        if let Some(table) = self.token_table {
            return Ok(table);
        }
        let tensor = self.weights.take("token_embd.weight")?;
        expect_shape(&tensor, &[self.description.vocabulary, self.description.width])?;
        let table = self.matrix(tensor)?;
        Ok(*self.token_table.insert(table))
    }

    pub fn linear(&mut self, name: &str, input: Value) -> Result<Value> {
        Linear::take(self, name)?.apply(self, input)
    }

    /// The architecture's norm over whole rows.
    pub fn norm(&mut self, name: &str, input: Value) -> Result<Value> {
        self.group_norm(name, input, self.width(input))
    }

    /// The architecture's norm over each `group` columns.
    pub fn group_norm(&mut self, name: &str, input: Value, group: usize) -> Result<Value> {
        let weight = Some(self.vector(&format!("{name}.weight"))?);
        let bias = self.optional_vector(&format!("{name}.bias"));
        Ok(self
            .ops
            .push_named(name, Op::Norm { input, norm: Norm { weight, bias, ..self.plain_norm(group) } }))
    }

    /// The architecture's norm with no weights.
    pub fn plain_norm(&self, group: usize) -> Norm {
        Norm { kind: self.norm_kind, group, epsilon: self.epsilon, weight: None, bias: None }
    }
}

pub(crate) fn expect_shape(tensor: &Tensor, shape: &[usize]) -> Result<()> {
    if tensor.shape() == shape {
        return Ok(());
    }
    let problem = format!("has the shape {:?}, but the model's settings call for {shape:?}", tensor.shape());
    Err(Error::tensor(tensor.name(), problem))
}
