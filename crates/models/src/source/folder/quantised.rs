//! Folders that their makers quantised: gpt-oss's MXFP4, which runs as it is, and DeepSeek's FP8.

use chaski_formats::{ModelFiles, Tensor, WeightType};

use super::Config;
use crate::{Error, Result};

pub(super) fn check_method(config: &Config) -> Result<()> {
    match config.value("quantization_config").map(|settings| settings["quant_method"].as_str()) {
        None | Some(Some("mxfp4" | "fp8")) => Ok(()),
        Some(method) => {
            let method = method.unwrap_or("another library");
            Err(Error::Unsupported(format!("safetensors quantised by {method}; use a GGUF file")))
        }
    }
}

/// An FP8 matrix times the scale of each of its tiles, in BF16 as transformers has it. Others stay.
pub(super) fn scaled(tensor: Tensor, files: &ModelFiles, config: &Config) -> Result<Tensor> {
    if tensor.weight_type() != WeightType::F8_E4M3 {
        return Ok(tensor);
    }
    let name = format!("{}_scale_inv", tensor.name());
    let scales = files.tensor(&name)?.ok_or_else(|| Error::tensor(&name, "is missing"))?.to_f32();
    let misfit = || Error::tensor(&name, format!("is not one number for each tile of {:?}", tensor.shape()));
    let &[.., rows @ (1..), columns @ (1..)] = tensor.shape() else { return Err(misfit()) };
    let [height, width] = config.get("quantization.weight_block_size")?.unwrap_or([rows, columns]);
    if height == 0 || width == 0 {
        return Err(misfit());
    }
    let (down, across) = (rows.div_ceil(height), columns.div_ceil(width));
    if scales.len() != tensor.rows() / rows * down * across {
        return Err(misfit());
    }
    let scale_row = move |row: usize, weights: &mut [f32]| {
        let first = (row / rows * down + row % rows / height) * across;
        for (tile, scale) in weights.chunks_mut(width).zip(&scales[first..]) {
            tile.iter_mut().for_each(|weight| *weight *= scale);
        }
    };
    Ok(tensor.edited(scale_row).converted(WeightType::BF16)?)
}
