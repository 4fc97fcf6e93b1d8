//! A model's settings, under GGUF's keys less the architecture's prefix.

use chaski_formats::{FromValue, Metadata, Value};

use super::folder::config_name;
use crate::{Error, Result};

/// Far past any real model's, yet small enough to allocate by, and for three to be multiplied.
const MAX_COUNT: usize = 1 << 20;
/// Positions and tokens are 32-bit numbers.
const MAX_LENGTH: usize = u32::MAX as usize;

pub(crate) struct Settings {
    values: Metadata,
    /// What the keys start with in their file; `None` for a folder.
    prefix: Option<&'static str>,
}

impl Settings {
    pub(super) fn of_gguf(architecture: &'static str) -> Self {
        Self { values: Metadata::new(), prefix: Some(architecture) }
    }

    pub(super) fn of_folder() -> Self {
        Self { values: Metadata::new(), prefix: None }
    }

    pub fn values(&self) -> &Metadata {
        &self.values
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.values.insert(key, value);
    }

    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        self.values.get(key).map_err(|error| match error {
            chaski_formats::Error::Metadata { problem, .. } => self.fault(key, problem),
            other => other.into(),
        })
    }

    /// A count of layers, heads, columns or the like. Files write 0 for "none".
    pub fn optional_count(&self, key: &str) -> Result<Option<usize>> {
        self.bounded(key, MAX_COUNT)
    }

    pub fn count(&self, key: &str) -> Result<usize> {
        self.required(key, self.optional_count(key)?)
    }

    /// A count of positions or tokens, which nothing is allocated by.
    pub fn optional_length(&self, key: &str) -> Result<Option<usize>> {
        self.bounded(key, MAX_LENGTH)
    }

    pub fn length(&self, key: &str) -> Result<usize> {
        self.required(key, self.optional_length(key)?)
    }

    /// A number above 0. Files write 0 for "none".
    pub fn positive(&self, key: &str) -> Result<Option<f32>> {
        match self.get::<f32>(key)? {
            None | Some(0.0) => Ok(None),
            Some(number) if number > 0.0 && number.is_finite() => Ok(Some(number)),
            Some(number) => Err(self.fault(key, format!("is {number}, not a positive number"))),
        }
    }

    /// A flag for each layer. A number `n`, or else `period`, sets all but every `n`th.
    pub fn layer_pattern(&self, key: &str, layers: usize, period: usize) -> Result<Vec<bool>> {
        if let Some(Value::Array(_)) = self.values.value(key) {
            let flags: Vec<bool> = self.get(key)?.unwrap_or_default();
            if flags.len() < layers {
                return Err(self.fault(key, format!("covers {} of the {layers} layers", flags.len())));
            }
            return Ok(flags);
        }
        let period = self.optional_count(key)?.unwrap_or(period);
        Ok((1..=layers).map(|layer| !layer.is_multiple_of(period)).collect())
    }

    /// Columns in a query or key head.
    pub fn head_width(&self) -> Result<usize> {
        if let Some(width) = self.optional_count("attention.key_length")? {
            return Ok(width);
        }
        let (width, heads) = (self.count("embedding_length")?, self.count("attention.head_count")?);
        if !width.is_multiple_of(heads) {
            let problem = format!("is {heads}, which does not divide the width of {width}");
            return Err(self.fault("attention.head_count", problem));
        }
        Ok(width / heads)
    }

    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        let problem = if self.values.value(key).is_some() { "is 0" } else { "is missing" };
        value.ok_or_else(|| self.fault(key, problem))
    }

    /// An error that names the setting as its file does.
    pub fn fault(&self, key: &str, problem: impl Into<String>) -> Error {
        let name = match self.prefix {
            Some(prefix) => format!("the metadata key {prefix}.{key}"),
            None => format!("{} in config.json", config_name(key)),
        };
        Error::Setting { name, problem: problem.into() }
    }

    fn bounded(&self, key: &str, limit: usize) -> Result<Option<usize>> {
        match self.get(key)? {
            Some(count) if count > limit => {
                Err(self.fault(key, format!("is {count}, over the limit of {limit}")))
            }
            count => Ok(count.filter(|&count| count > 0)),
        }
    }
}
