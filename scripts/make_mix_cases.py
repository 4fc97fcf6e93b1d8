"""Records the type that llama-quantize gives each tensor in each mix, for chaski-models' tests.

Usage: make_mix_cases.py PATH_OF_LLAMA_QUANTIZE

Needs gguf. The models are Llamas of zeros, in shapes that reach each of its rules. A `#` in a name
stands for every layer, and only the tensors that leave a mix's commonest type are listed.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from make_file_fixtures import finish

OUT = Path(__file__).parent.parent / "crates/models/tests/data/mixes.json"
MIXES = "F16 BF16 Q8_0 Q6_K Q5_K_M Q5_K_S Q5_1 Q5_0 Q4_K_M Q4_K_S Q4_1 Q4_0 IQ4_NL IQ4_XS"
HEADS, HEAD_WIDTH, TOKENS = 16, 16, 8


def model(layers: int, key_heads: int, width: int, inner: int, experts: int, tied: bool) -> dict[str, Any]:
    settings = {
        "block_count": layers,
        "context_length": 64,
        "embedding_length": width,
        "feed_forward_length": inner,
        "attention.head_count": HEADS,
        "attention.head_count_kv": key_heads,
        "attention.key_length": HEAD_WIDTH,
        "attention.value_length": HEAD_WIDTH,
        "expert_count": experts,
        "expert_used_count": min(experts, 2),
    }
    stack, suffix = ([experts], "_exps") if experts else ([], "")
    shapes = {
        "token_embd": [TOKENS, width],
        "output_norm": [width],
        "blk.#.attn_norm": [width],
        "blk.#.attn_q": [HEADS * HEAD_WIDTH, width],
        "blk.#.attn_k": [key_heads * HEAD_WIDTH, width],
        "blk.#.attn_v": [key_heads * HEAD_WIDTH, width],
        "blk.#.attn_output": [width, HEADS * HEAD_WIDTH],
        "blk.#.ffn_norm": [width],
        f"blk.#.ffn_gate{suffix}": [*stack, inner, width],
        f"blk.#.ffn_up{suffix}": [*stack, inner, width],
        f"blk.#.ffn_down{suffix}": [*stack, width, inner],
    }
    shapes |= {"blk.#.ffn_gate_inp": [experts, width]} if experts else {}
    shapes |= {} if tied else {"output": [TOKENS, width]}
    return {"settings": settings, "shapes": shapes}


def write(case: dict[str, Any], path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for key, number in case["settings"].items():
        writer.add_uint32(f"llama.{key}", number)
    writer.add_layer_norm_rms_eps(1e-5)
    for pattern, shape in case["shapes"].items():
        for layer in range(case["settings"]["block_count"] if "#" in pattern else 1):
            writer.add_tensor(f"{pattern.replace('#', str(layer))}.weight", np.zeros(shape, np.float32))
    finish(writer)


def types_in(path: Path) -> dict[str, Any]:
    """The commonest type of the matrices, and for each other type, the layers of each tensor."""
    matrices = [tensor for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) > 1]
    commonest = Counter(tensor.tensor_type.name for tensor in matrices).most_common(1)[0][0]
    others: dict[str, dict[str, list[int]]] = {}
    for tensor in (tensor for tensor in matrices if tensor.tensor_type.name != commonest):
        parts = tensor.name.split(".")
        pattern, layer = (f"blk.#.{parts[2]}", int(parts[1])) if parts[0] == "blk" else (parts[0], 0)
        others.setdefault(tensor.tensor_type.name, {}).setdefault(pattern, []).append(layer)
    return {"commonest": commonest, "others": others}


def main(llama_quantize: str) -> None:
    cases = [
        model(layers=19, key_heads=16, width=256, inner=256, experts=0, tied=False),
        model(layers=9, key_heads=4, width=96, inner=256, experts=0, tied=True),
        model(layers=3, key_heads=8, width=256, inner=24, experts=0, tied=True),
        model(layers=8, key_heads=4, width=256, inner=32, experts=8, tied=False),
        model(layers=80, key_heads=8, width=256, inner=256, experts=0, tied=False),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "source.gguf"), Path(scratch, "result.gguf")
        for case in cases:
            write(case, source)
            for mix in MIXES.split():
                subprocess.run([llama_quantize, source, result, mix], check=True, capture_output=True)
                case.setdefault("mixes", {})[mix] = types_in(result)
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    OUT.parent.mkdir(exist_ok=True)
    OUT.write_text(f"[{lines}]\n")


if __name__ == "__main__":
    main(sys.argv[1])
