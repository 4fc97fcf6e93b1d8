//! LoRAs and control vectors.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use chaski::{Adapter, Adapters};

use crate::args::{array, create, file_path, given};
use crate::model::ChaskiModel;
use crate::status::{ChaskiStatus, Result, free};

/// A LoRA or a control vector, fitted to one model.
pub struct ChaskiAdapter(Adapter);

/// An adapter, and how strongly it applies.
#[repr(C)]
pub struct ChaskiScaledAdapter {
    /// The adapter.
    pub adapter: *const ChaskiAdapter,
    /// 1 is as it was made, and 0 is off.
    pub scale: f32,
}

pub unsafe fn adapter_set(adapters: *const ChaskiScaledAdapter, count: usize) -> Result<Adapters> {
    let scaled = array(adapters, count, "adapters")?.iter();
    let scaled = scaled.map(|one| Ok((given(one.adapter.as_ref(), "an adapter")?.0.clone(), one.scale)));
    Ok(Adapters::new(scaled.collect::<Result<Vec<_>>>()?)?)
}

/// Reads a LoRA from a GGUF file or a PEFT folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_adapter_load_lora(
    model: Option<&ChaskiModel>,
    path: *const c_char,
    adapter: Option<&mut MaybeUninit<*mut ChaskiAdapter>>,
) -> ChaskiStatus {
    create(adapter, "adapter", || {
        Ok(ChaskiAdapter(Adapter::lora(given(model, "model")?.0.info(), file_path(path)?)?))
    })
}

/// Reads a control vector, for these layers and those between them. 0 and SIZE_MAX take all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_adapter_load_control_vector(
    model: Option<&ChaskiModel>,
    path: *const c_char,
    first_layer: usize,
    last_layer: usize,
    adapter: Option<&mut MaybeUninit<*mut ChaskiAdapter>>,
) -> ChaskiStatus {
    create(adapter, "adapter", || {
        let info = given(model, "model")?.0.info();
        Ok(ChaskiAdapter(Adapter::control_vector(info, file_path(path)?, first_layer..=last_layer)?))
    })
}

/// Frees an adapter.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_adapter_free(adapter: Option<Box<ChaskiAdapter>>) {
    free(adapter);
}
