//! Trying a GPU that nobody asked for, before any request depends on it.

use crate::{Context, ContextOptions, Error, Model, ModelInfo, Result};

/// Enough for the kernels that serve many tokens.
const PROMPT: usize = 40;

/// Loads a model as planned, or on the CPU if its GPUs fail to take it or to run it.
pub(super) fn load_or_leave_gpus(planned: ModelInfo) -> Result<Model> {
    match Model::from_info(planned.clone()).and_then(tried) {
        Err(Error::Device(cause)) => {
            tracing::warn!("every layer runs on the CPU, since the GPU failed: {cause}");
            Model::from_info(planned.on_cpu())
        }
        loaded => loaded,
    }
}

/// Drivers compile a kernel when it is first used, so only running shows that they can.
fn tried(model: Model) -> Result<Model> {
    let options = ContextOptions { context: Some(2 * PROMPT), sequences: 1, ..ContextOptions::default() };
    let steps = Context::with_options(&model, options).and_then(|mut context| {
        context.evaluate(0, 0, &[0; PROMPT])?;
        context.evaluate(0, PROMPT as u32, &[0]).map(drop)
    });
    match steps {
        Err(error @ Error::Device(_)) => Err(error),
        // Any other refusal is about the kind of model, and says nothing of the device.
        _ => Ok(model),
    }
}

#[cfg(test)]
mod tests {
    use chaski_gpu::{Gpu, GpuOptions, for_tests};

    use super::*;
    use crate::{Devices, ModelOptions, Offload};

    fn planned_on(gpu: &Gpu) -> ModelInfo {
        let twin = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/twins/llama/model.gguf");
        let offload = Offload { devices: Devices::Open(vec![gpu.clone()]), ..Offload::default() };
        ModelInfo::open_with(twin, &ModelOptions { offload, ..ModelOptions::default() }).unwrap()
    }

    #[test]
    fn only_a_gpu_that_fails_is_left_for_the_cpu() {
        let Some(sound) = for_tests() else { return };
        let full = Gpu::open(0, GpuOptions { memory_limit: Some(1000), ..GpuOptions::default() }).unwrap();
        for (gpu, layers) in [(sound, 2), (full, 0)] {
            assert_eq!(load_or_leave_gpus(planned_on(&gpu)).unwrap().info().gpu_layers(), layers);
        }
    }

    #[test]
    fn a_gpu_that_loads_but_cannot_run_fails_its_trial() {
        let Some(_) = for_tests() else { return };
        let gpu = Gpu::open(0, GpuOptions::default()).unwrap();
        let model = planned_on(&gpu).load().unwrap();
        gpu.destroy();
        assert!(matches!(tried(model), Err(Error::Device(_))));
    }
}
