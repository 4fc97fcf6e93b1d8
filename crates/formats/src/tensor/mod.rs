//! Lazy handles on weights.

mod source;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::source::Stored;
use self::source::{Converted, Edited, Joined, Mxfp4Halves, Source, Transposed};
use crate::{Error, Result, WeightType};

/// A named array of weights. Clones and views share its bytes, and read none until asked for rows.
#[derive(Clone)]
pub struct Tensor {
    name: Arc<str>,
    shape: Arc<[usize]>,
    weight_type: WeightType,
    source: Arc<dyn Source>,
}

/// The size of a tensor of this shape, or the problem that makes it impossible.
pub(crate) fn checked_byte_len(shape: &[usize], weight_type: WeightType) -> Result<usize, String> {
    let (columns, block) = (shape.last().copied().unwrap_or(1), weight_type.block_weights());
    if !columns.is_multiple_of(block) {
        return Err(format!("has rows of {columns} weights, but {weight_type} needs a multiple of {block}"));
    }
    checked_weight_count(shape).map(|weights| weight_type.bytes_for(weights))
}

/// The product of a shape, small enough that no size or offset derived from it can overflow.
pub(crate) fn checked_weight_count(shape: &[usize]) -> Result<usize, String> {
    // A zero must not hide the overflow of the other dimensions, which `rows` multiplies.
    match shape.iter().try_fold(16, |product: usize, &size| product.checked_mul(size.max(1))) {
        Some(_) => Ok(shape.iter().product()),
        None => Err(format!("has the impossible shape {shape:?}")),
    }
}

impl Tensor {
    /// An F32 tensor holding a copy of `values`.
    ///
    /// # Panics
    /// If `shape` does not hold exactly that many.
    pub fn from_f32(name: impl AsRef<str>, shape: &[usize], values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::from_bytes(name, shape, WeightType::F32, bytes).unwrap_or_else(|error| panic!("{error}"))
    }

    /// A tensor that owns `bytes`, which are laid out as in a GGUF file.
    pub fn from_bytes(
        name: impl AsRef<str>,
        shape: &[usize],
        weight_type: WeightType,
        bytes: Vec<u8>,
    ) -> Result<Self> {
        let given = bytes.len();
        let tensor =
            Self { name: name.as_ref().into(), shape: shape.into(), weight_type, source: Arc::new(bytes) };
        match checked_byte_len(shape, weight_type) {
            Ok(needed) if needed == given => Ok(tensor),
            Ok(needed) => {
                Err(tensor.fault(format!("has {given} bytes, but {shape:?} in {weight_type} takes {needed}")))
            }
            Err(problem) => Err(tensor.fault(problem)),
        }
    }

    /// A tensor whose extent has been checked against its file. Only MXFP4 may have `scales` apart.
    pub(crate) fn stored(
        name: &str,
        shape: &[usize],
        weight_type: WeightType,
        bytes: Stored,
        scales: Option<Stored>,
    ) -> Self {
        let source: Arc<dyn Source> = match scales {
            None => Arc::new(bytes),
            Some(scales) => Arc::new(Mxfp4Halves { codes: bytes, scales }),
        };
        Self { name: name.into(), shape: shape.into(), weight_type, source }
    }

    /// Its name, which views keep.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its dimensions, outermost first as in PyTorch (the reverse of GGUF's order).
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How its weights are encoded.
    pub fn weight_type(&self) -> WeightType {
        self.weight_type
    }

    /// The last dimension.
    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The product of all dimensions but the last.
    pub fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    /// The size of all its rows.
    pub fn byte_len(&self) -> usize {
        self.byte_range(0..self.rows()).end
    }

    /// The bytes of these rows, at any alignment; borrowed unless a view has work to do.
    ///
    /// # Panics
    /// If the rows are out of range.
    pub fn row_bytes(&self, rows: Range<usize>) -> Cow<'_, [u8]> {
        let range = self.byte_range(rows);
        if range.is_empty() { Cow::Borrowed(&[]) } else { self.source.read(range) }
    }

    /// Drops the mapped pages behind these rows from the resident set. They can still be read.
    ///
    /// # Panics
    /// If the rows are out of range.
    pub fn release(&self, rows: Range<usize>) {
        let range = self.byte_range(rows);
        if !range.is_empty() {
            self.source.release(range);
        }
    }

    /// All its weights, decoded.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.columns()];
        self.weight_type.decode(&self.row_bytes(0..self.rows()), &mut values);
        self.release(0..self.rows());
        values
    }

    /// The same weights under another name.
    pub fn renamed(&self, name: impl AsRef<str>) -> Self {
        Self { name: name.as_ref().into(), ..self.clone() }
    }

    /// The same weights in another shape, whose rows must be whole blocks.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        if checked_byte_len(shape, self.weight_type).map_err(|problem| self.fault(problem))?
            != self.byte_len()
        {
            return Err(self.fault(format!("has the shape {:?}, which cannot become {shape:?}", self.shape)));
        }
        Ok(Self { shape: shape.into(), ..self.clone() })
    }

    /// A matrix of these rows.
    pub fn slice_rows(&self, rows: Range<usize>) -> Result<Self> {
        self.joined([(self, rows)])
    }

    /// A matrix whose row `i` is row `rows[i]` of this tensor.
    pub fn select_rows(&self, rows: Vec<usize>) -> Result<Self> {
        self.joined(rows.into_iter().map(|row| (self, row..row.saturating_add(1))))
    }

    /// A matrix of all the parts' rows, named after the first. Their types and columns must agree.
    pub fn concat_rows(parts: &[Tensor]) -> Result<Self> {
        let no_parts = || Error::Tensor { name: "to concatenate".into(), problem: "has no parts".into() };
        parts.first().ok_or_else(no_parts)?.joined(parts.iter().map(|part| (part, 0..part.rows())))
    }

    /// The transpose of a matrix of floats.
    pub fn transposed(&self) -> Result<Self> {
        let &[rows, columns] = self.shape() else {
            return Err(self.fault(format!("has the shape {:?}, so it cannot be transposed", self.shape)));
        };
        let matrix = self.source.clone();
        let source: Arc<dyn Source> =
            match (self.weight_type.block_weights(), self.weight_type.block_bytes()) {
                (1, 2) => Arc::new(Transposed::<2>::new(matrix, rows, columns)),
                (1, 4) => Arc::new(Transposed::<4>::new(matrix, rows, columns)),
                _ => {
                    return Err(self
                        .fault(format!("is quantised as {}, so it cannot be transposed", self.weight_type)));
                }
            };
        Ok(Self { shape: [columns, rows].into(), source, ..self.clone() })
    }

    /// The weights encoded as `to`, a range of rows at a time as they are read.
    pub fn converted(&self, to: WeightType) -> Result<Self> {
        let from = self.weight_type;
        if from == to {
            return Ok(self.clone());
        }
        let encode = to.encoder().ok_or_else(|| self.fault(format!("cannot be converted to {to}")))?;
        checked_byte_len(&self.shape, to).map_err(|problem| self.fault(problem))?;
        let source = Arc::new(Converted { weights: self.source.clone(), from, to, encode });
        Ok(Self { weight_type: to, source, ..self.clone() })
    }

    /// The weights as F32, after `edit` has had each row and its index, as they are read.
    pub fn edited(&self, edit: impl Fn(usize, &mut [f32]) + Send + Sync + 'static) -> Self {
        Self {
            weight_type: WeightType::F32,
            source: Arc::new(Edited { tensor: self.clone(), edit }),
            ..self.clone()
        }
    }

    fn joined<'a>(&self, pieces: impl IntoIterator<Item = (&'a Tensor, Range<usize>)>) -> Result<Self> {
        let (mut source, mut total) = (Joined::default(), 0);
        for (part, rows) in pieces {
            if (part.weight_type, part.columns()) != (self.weight_type, self.columns()) {
                return Err(self.fault(format!(
                    "({:?} in {}) cannot be joined to {} ({:?} in {})",
                    self.shape, self.weight_type, part.name, part.shape, part.weight_type
                )));
            }
            if !part.has_rows(&rows) {
                return Err(part.fault(format!("has {} rows, which do not include {rows:?}", part.rows())));
            }
            total += rows.len();
            source.push(&part.source, part.byte_range(rows));
        }
        Ok(Self { shape: [total, self.columns()].into(), source: Arc::new(source), ..self.clone() })
    }

    fn has_rows(&self, rows: &Range<usize>) -> bool {
        rows.start <= rows.end && rows.end <= self.rows()
    }

    fn byte_range(&self, rows: Range<usize>) -> Range<usize> {
        assert!(self.has_rows(&rows), "rows {rows:?} of {self:?}");
        let row_bytes = self.weight_type.bytes_for(self.columns());
        rows.start * row_bytes..rows.end * row_bytes
    }

    fn fault(&self, problem: String) -> Error {
        Error::Tensor { name: self.name.to_string(), problem }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {}", self.name, self.shape, self.weight_type)
    }
}
