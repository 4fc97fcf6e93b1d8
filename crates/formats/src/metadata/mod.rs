//! A GGUF file's keys and values.

mod convert;
mod value;

use indexmap::IndexMap;

pub use self::convert::FromValue;
pub(crate) use self::value::with_scalar_types;
pub use self::value::{Array, Strings, Value};
use crate::{Error, Result};

/// Keys and values, in the order of the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<String, Value>);

impl Metadata {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key`, which keeps its place if it had one, and returns its old value.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    /// [`Self::insert`], for chaining.
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.insert(key, value);
        self
    }

    /// Takes `key` out, keeping the others' order.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(key)
    }

    /// The value of `key` as stored.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// The value of `key` as a number of any width that holds it, `bool`, `&str`, `String`,
    /// `&Strings`, `&Array` or a `Vec` of an owned one of those. `None` if the key is absent.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.value(key) else { return Ok(None) };
        T::from_value(value).map(Some).ok_or_else(|| {
            let found = match value {
                Value::String(_) => "a string".to_owned(),
                _ => value.to_string(),
            };
            Error::Metadata { key: key.to_owned(), problem: format!("is {found}, not {}", T::expected()) }
        })
    }

    /// Like [`Self::get`], but an absent key is an error.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| Error::Metadata { key: key.to_owned(), problem: "is missing".into() })
    }

    /// The keys and values in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
