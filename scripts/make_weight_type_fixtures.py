"""Records what llama.cpp's own code makes of every weight type, for chaski-formats' tests.

Usage: make_weight_type_fixtures.py PATH_OF_LIBGGML_BASE

Needs the gguf package of the same llama.cpp. The file holds some sample weights, as a
tensor as ggml encodes it in each type, and two digests for each type: of ggml's decoding of that
tensor, and of its decoding of noise, which is long enough to reach every codebook entry and scale.
"""

import ctypes
import hashlib
import sys
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
import numpy.typing as npt
from gguf import GGMLQuantizationType as Type
from make_file_fixtures import OUT, finish

Floats: TypeAlias = npt.NDArray[np.float32]
Bytes: TypeAlias = npt.NDArray[np.uint8]

NAMES = """F32 F16 BF16 F8_E4M3 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ3_S IQ3_XXS
    IQ2_S IQ2_XS IQ2_XXS IQ1_S IQ1_M TQ1_0 TQ2_0 Q1_0 Q2_0 MXFP4 NVFP4"""
COLUMNS = 256
NOISE_WEIGHTS = 1 << 18


class Ggml:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))

    def encode(self, weights: Floats, kind: Type) -> Bytes:
        stored = np.zeros(gguf.quant_shape_to_byte_shape(weights.shape, kind), np.uint8)
        importance = np.ones(COLUMNS, np.float32).ctypes if kind.name[:3] in ("IQ1", "IQ2") else None
        start_and_shape = map(ctypes.c_int64, (0, *weights.shape))
        self.library.ggml_quantize_chunk(kind, weights.ctypes, stored.ctypes, *start_and_shape, importance)
        return stored

    def decode(self, stored: Bytes, kind: Type) -> Floats:
        if kind == Type.F32:
            return stored.view(np.float32)
        name = kind.name.lower().replace("_k", "_K")
        floats = {Type.F16: "ggml_fp16_to_fp32_row", Type.BF16: "ggml_bf16_to_fp32_row"}
        weights = np.zeros(gguf.quant_shape_from_byte_shape(stored.shape, kind), np.float32)
        function = self.library[floats.get(kind, f"dequantize_row_{name}")]
        function(stored.ctypes, weights.ctypes, ctypes.c_int64(weights.size))
        return weights


def sample_weights() -> Floats:
    """Eleven rows with a trained model's heavy tails and BF16's many ties, then awkward ones."""
    random = np.random.default_rng(4)
    usual = random.standard_t(6, (11, COLUMNS)) * 0.05
    awkward = [
        np.zeros(COLUMNS),
        np.full(COLUMNS, 0.37),
        np.full(COLUMNS, -0.37),
        np.resize([0.5, -0.5, 0.1], COLUMNS),
        np.where(np.arange(COLUMNS) == 70, 30, usual[0]),
        usual[1] + 1,
        usual[2] * 1e-3,
        usual[3] * 1e3,
    ]
    bits = np.vstack([usual, awkward]).astype(np.float32).view(np.uint32)
    return (bits & np.uint32(0xFFFF0000)).view(np.float32)


def noise(kind: Type) -> Bytes:
    (size,) = gguf.quant_shape_to_byte_shape((NOISE_WEIGHTS,), kind)
    hashes = (hashlib.sha256(count.to_bytes(4, "little")).digest() for count in range(size // 32))
    return np.frombuffer(b"".join(hashes), np.uint8)


def digest(weights: Floats) -> bytes:
    """Every bit counts, but for which NaN a NaN is."""
    return hashlib.sha256(np.where(np.isnan(weights), np.float32("nan"), weights).tobytes()).digest()


def main(ggml: Ggml) -> None:
    weights = sample_weights()
    writer = gguf.GGUFWriter(OUT / "weight-types.gguf", "test")
    for kind in (Type[name] for name in NAMES.split()):
        stored = ggml.encode(weights, kind)
        writer.add_tensor(kind.name, stored, raw_dtype=kind)
        writer.add_array(f"{kind.name}.encoded", digest(ggml.decode(stored, kind)))
        writer.add_array(f"{kind.name}.noise", digest(ggml.decode(noise(kind), kind)))
    finish(writer)


if __name__ == "__main__":
    main(Ggml(Path(sys.argv[1])))
