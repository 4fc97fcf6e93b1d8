//! From a sequence's rows to one vector.

use std::ops::Range;

use chaski_models::{Kind, Pooling};

/// The rows of an input of `len` tokens that its pooled vector is the mean of.
pub(crate) fn pooled_rows(pooling: Pooling, kind: Kind, len: usize) -> Range<usize> {
    match (pooling, kind) {
        (Pooling::Mean, _) => 0..len,
        (Pooling::Last, _) | (Pooling::Rank, Kind::Decoder) => len - 1..len,
        (Pooling::Cls | Pooling::Rank, _) => 0..1,
    }
}

/// A mean of rows that are added in order, so that how they were batched does not show.
#[derive(Debug, Default)]
pub(crate) struct Mean {
    sum: Vec<f32>,
    count: usize,
}

impl Mean {
    pub fn add(&mut self, row: &[f32]) {
        self.sum.resize(row.len(), 0.0);
        self.sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        self.count += 1;
    }

    pub fn finish(mut self) -> Vec<f32> {
        self.sum.iter_mut().for_each(|sum| *sum /= self.count as f32);
        self.sum
    }
}

/// Scales a vector to unit length, unless it is zero.
pub(crate) fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 {
        vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
}
