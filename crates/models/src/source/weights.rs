//! A model's tensors, under GGUF's names. Each must be taken, so that none is silently ignored.

use std::collections::{BTreeMap, BTreeSet};

use chaski_formats::Tensor;

use crate::{Error, Result};

/// A tensor keeps its own file's name for it, which errors give.
#[derive(Default)]
pub(crate) struct Weights {
    tensors: BTreeMap<String, Tensor>,
    taken: BTreeSet<String>,
}

impl Weights {
    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        self.tensors.insert(name.to_owned(), tensor);
    }

    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The key heads of a layer of attention that has keys of its own, going by its matrices.
    pub fn key_heads(&self, layer: usize, query_heads: usize) -> Option<usize> {
        let get = |name: &str| self.get(&format!("blk.{layer}.{name}.weight"));
        let width = get("attn_output")?.columns();
        let fused = || Some(get("attn_qkv")?.rows().saturating_sub(width) / 2);
        get("attn_k").map(Tensor::rows).or_else(fused)?.checked_div(width / query_heads)
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(tensor) = self.tensors.remove(from) {
            self.insert(to, tensor);
        }
    }

    /// Gives the names that start one way another start.
    pub fn rename_all(&mut self, from: &str, to: &str) {
        let renamed =
            |name: String| name.strip_prefix(from).map(|rest| format!("{to}{rest}")).unwrap_or(name);
        let tensors = std::mem::take(&mut self.tensors).into_iter();
        self.tensors = tensors.map(|(name, tensor)| (renamed(name), tensor)).collect();
    }

    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.tensors.remove(name)
    }

    /// Swaps the tensors whose names start this way for `other`'s.
    pub fn replace(&mut self, start: &str, other: Self) {
        self.discard(|name| name.starts_with(start));
        self.tensors.extend(other.tensors.into_iter().filter(|(name, _)| name.starts_with(start)));
    }

    pub fn substitute(&mut self, replace: crate::Replace) {
        for (name, tensor) in &mut self.tensors {
            *tensor = replace(name, tensor).unwrap_or_else(|| tensor.clone());
        }
    }

    pub fn take_optional(&mut self, name: &str) -> Option<Tensor> {
        let tensor = self.tensors.get(name)?.clone();
        self.taken.insert(name.to_owned());
        Some(tensor)
    }

    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        self.take_optional(name).ok_or_else(|| Error::tensor(name, "is missing"))
    }

    /// Drops tensors that the model is known not to need.
    pub fn discard(&mut self, unneeded: impl Fn(&str) -> bool) {
        self.tensors.retain(|name, _| !unneeded(name));
    }

    /// Replaces each tensor whose name ends in one of `endings`.
    pub fn rewrite(&mut self, endings: &[&str], change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
        self.rewrite_all(|name, tensor| match endings.iter().any(|ending| name.ends_with(ending)) {
            true => change(tensor),
            false => Ok(tensor.clone()),
        })
    }

    pub fn rewrite_all(&mut self, change: impl Fn(&str, &Tensor) -> Result<Tensor>) -> Result<()> {
        for (name, tensor) in &mut self.tensors {
            *tensor = change(name, tensor)?;
        }
        Ok(())
    }

    /// A tensor that nothing took marks a variant of the architecture, which would give wrong results.
    pub fn check_all_taken(&self, architecture: &str) -> Result<()> {
        match self.tensors.iter().find(|(name, _)| !self.taken.contains(*name)) {
            Some((_, tensor)) => Err(Error::tensor(
                tensor.name(),
                format!("has no place in the {architecture} that Chaski runs"),
            )),
            None => Ok(()),
        }
    }
}
