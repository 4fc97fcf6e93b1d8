//! A model's tensors, under GGUF's names. Each is taken once, so that none is silently ignored.

use std::collections::BTreeMap;

use chaski_formats::Tensor;

use crate::{Error, Result};

/// A tensor keeps its own file's name for it, which errors give.
#[derive(Default)]
pub(crate) struct Weights(BTreeMap<String, Tensor>);

impl Weights {
    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        self.0.insert(name.to_owned(), tensor);
    }

    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.get(name)
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(tensor) = self.0.remove(from) {
            self.insert(to, tensor);
        }
    }

    pub fn take_optional(&mut self, name: &str) -> Option<Tensor> {
        self.0.remove(name)
    }

    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        self.take_optional(name).ok_or_else(|| Error::tensor(name, "is missing"))
    }

    /// Drops tensors that the model is known not to need.
    pub fn discard(&mut self, unneeded: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| !unneeded(name));
    }

    /// Replaces each tensor whose name ends in one of `endings`.
    pub fn rewrite(&mut self, endings: &[&str], change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
        for (name, tensor) in &mut self.0 {
            if endings.iter().any(|ending| name.ends_with(ending)) {
                *tensor = change(tensor)?;
            }
        }
        Ok(())
    }

    /// A tensor that nothing took marks a variant of the architecture, which would give wrong results.
    pub fn check_all_taken(&self, architecture: &str) -> Result<()> {
        match self.0.values().next() {
            Some(tensor) => Err(Error::tensor(
                tensor.name(),
                format!("has no place in the {architecture} that Chaski runs"),
            )),
            None => Ok(()),
        }
    }
}
