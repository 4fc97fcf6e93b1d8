"""Writes crates/models/tests/data/quantised: twins in MXFP4 and FP8, and what transformers makes of them.

Needs torch, transformers and accelerate.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from twins import expected

ROOT = Path(__file__).parent.parent
OUT = ROOT / "crates/models/tests/data/quantised"
TILE = (4, 8)
Tensors = dict[str, torch.Tensor]


def in_mxfp4(name: str, tensor: torch.Tensor) -> Tensors:
    """Random codes in place of the experts, which then have a row for each output."""
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: tensor}
    experts, inputs, outputs = tensor.shape
    blocks = (experts, outputs, inputs // 32)
    return {
        f"{name}_blocks": torch.randint(256, (*blocks, 16), dtype=torch.uint8),
        f"{name}_scales": torch.randint(121, 124, blocks, dtype=torch.uint8),
    }


def in_fp8(name: str, tensor: torch.Tensor) -> Tensors:
    if "_proj" not in name:
        return {name: tensor}
    tiles = tensor.float().unflatten(1, (-1, TILE[1])).unflatten(0, (-1, TILE[0]))
    scales = tiles.abs().amax((1, 3), keepdim=True) / 448
    rounded = (tiles / scales).view(tensor.shape).to(torch.float8_e4m3fn)
    return {name: rounded, f"{name}_scale_inv": scales.squeeze((1, 3))}


@torch.no_grad()
def write(twin: str, quantise: Callable[[str, torch.Tensor], Tensors], settings: dict[str, Any]) -> None:
    source, out = ROOT / "tests/twins" / twin / "hf", OUT / twin
    out.mkdir(parents=True, exist_ok=True)
    tensors: Tensors = {}
    for name, tensor in sorted(load_file(source / "model.safetensors").items()):
        tensors |= quantise(name, tensor.bfloat16())
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": settings}
    expected.write_json(out / "config.json", config)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        out, dtype=torch.bfloat16, attn_implementation="eager", experts_implementation="eager"
    )
    record = expected.of_decoder(model.float().eval(), transformers.AutoTokenizer.from_pretrained(source))
    expected.write_json(out / "expected.json", record)


if __name__ == "__main__":
    torch.manual_seed(0)
    write("gpt-oss", in_mxfp4, {"quant_method": "mxfp4", "dequantize": True})
    write("deepseek3", in_fp8, {"quant_method": "fp8", "weight_block_size": TILE, "dequantize": True})
