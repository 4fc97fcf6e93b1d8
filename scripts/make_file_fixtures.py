"""Writes the model files that chaski-formats' tests read, with the formats' own Python packages.

Needs gguf, safetensors and torch. Weight i of every tensor is (i - 20) / 4, which every float
type holds exactly, so the tests know what to expect.
"""

import math
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt
import torch
from safetensors.torch import save_file

OUT = Path(__file__).parent.parent / "crates/formats/tests/fixtures/files"


def ramp(*shape: int) -> npt.NDArray[np.float32]:
    return ((np.arange(math.prod(shape)) - 20) / 4).astype(np.float32).reshape(shape)


def add_every_value_type(writer: gguf.GGUFWriter) -> None:
    writer.add_uint8("u8", 200)
    writer.add_int8("i8", -100)
    writer.add_uint16("u16", 60_000)
    writer.add_int16("i16", -30_000)
    writer.add_uint32("u32", 4_000_000_000)
    writer.add_int32("i32", -2_000_000_000)
    writer.add_uint64("u64", 1 << 63)
    writer.add_int64("i64", -(1 << 62))
    writer.add_float32("f32", 0.25)
    writer.add_float64("f64", 1e-300)
    writer.add_bool("bool", True)
    writer.add_string("string", "chaski ñawi")
    writer.add_array("strings", ["a", "", "日本"])
    writer.add_array("integers", [1, -2, 3])
    writer.add_array("floats", [0.5, -1.5])
    writer.add_array("nested", [[1, 2], [3]])


def add_floats(writer: gguf.GGUFWriter) -> None:
    writer.add_tensor("vector", ramp(5))
    writer.add_tensor("matrix", ramp(3, 7).astype(np.float16))
    writer.add_tensor("cube", ramp(2, 3, 4))


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf_files() -> None:
    for alignment in (16, 64):
        writer = gguf.GGUFWriter(OUT / f"aligned-{alignment}.gguf", "test")
        writer.add_custom_alignment(alignment)
        add_every_value_type(writer)
        add_floats(writer)
        finish(writer)

    writer = gguf.GGUFWriter(OUT / "split.gguf", "test", split_max_tensors=1)
    add_floats(writer)
    finish(writer)

    big = gguf.GGUFEndian.BIG
    writer = gguf.GGUFWriter(OUT / "big-endian.gguf", "test", endianess=big)
    add_floats(writer)
    finish(writer)

    writer = gguf.GGUFWriter(OUT / "unsupported.gguf", "test")
    writer.add_tensor("counts", ramp(2, 8).astype(np.int32))
    writer.add_tensor("vector", ramp(5))
    finish(writer)


def write_safetensors() -> None:
    tensors = {
        "vector": torch.from_numpy(ramp(5)),
        "matrix": torch.from_numpy(ramp(3, 7)).half(),
        "cube": torch.from_numpy(ramp(2, 3, 4)).bfloat16(),
        "position_ids": torch.arange(4),
        "tiny_floats": torch.zeros(4).to(torch.float8_e4m3fn),
    }
    (OUT / "folder").mkdir(exist_ok=True)
    save_file(tensors, OUT / "folder/model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    write_gguf_files()
    write_safetensors()
