//! A model's LoRAs: what they are called, and which of them a request gets.

use std::sync::{Mutex, MutexGuard, PoisonError};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{ApiError, Result};

/// A LoRA that a model's engine holds. Its id is its place among the engine's adapters.
#[derive(Clone, Debug, Default)]
pub struct LoraCard {
    /// What requests call the model with this adapter alone.
    pub name: String,
    /// Where it was read from.
    pub path: String,
    /// Its scale under that name.
    pub scale: f32,
    /// Whether the model starts with it at that scale under its own name too.
    pub applied: bool,
}

/// One of the adapters that /lora-adapters lists.
#[derive(Deserialize, JsonSchema)]
pub struct LoraScale {
    id: usize,
    /// 0 if left out.
    scale: Option<f32>,
}

/// The scales of a request that chooses none.
pub struct UsualScales(Mutex<Vec<f32>>);

impl UsualScales {
    pub fn of(loras: &[LoraCard]) -> Self {
        Self(Mutex::new(loras.iter().map(|lora| if lora.applied { lora.scale } else { 0.0 }).collect()))
    }

    pub fn lock(&self) -> MutexGuard<'_, Vec<f32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A scale for each of `count` adapters, which is 0 for those that are not listed.
pub fn listed_scales(listed: &[LoraScale], count: usize) -> Result<Vec<f32>> {
    let mut scales = vec![0.0; count];
    for &LoraScale { id, scale } in listed {
        let unknown = || ApiError::invalid(format!("lora: there is no adapter {id}; the model has {count}"));
        let endless = || ApiError::invalid(format!("lora: the scale of adapter {id} is too large"));
        *scales.get_mut(id).ok_or_else(unknown)? =
            Some(scale.unwrap_or(0.0)).filter(|scale| scale.is_finite()).ok_or_else(endless)?;
    }
    Ok(scales)
}
