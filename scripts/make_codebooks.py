"""Writes the codebooks of the IQ1, IQ2 and IQ3 weight types from ggml's tables.

Usage: make_codebooks.py LLAMA_CPP_SOURCE

ggml lists an entry as one byte a weight. Here it is a little-endian 16-bit word, which holds the
rank of each weight among the values that the codebook uses.
"""

import re
import struct
import sys
from pathlib import Path

OUT = Path(__file__).parent.parent / "crates/formats/src/quant/codebook"
WEIGHTS = {"iq1s": 8, "iq2xxs": 8, "iq2xs": 8, "iq2s": 8, "iq3xxs": 4, "iq3s": 4}


def read_entries(header: str, name: str, weights: int) -> list[tuple[int, ...]]:
    table = header.split(f"_t, {name}_grid, ")[1].split("GGML_TABLE_END")[0]
    words = (int(word, 16) for word in re.findall(r"0x\w+", table))
    layout = f"{weights}b"
    return [struct.unpack(layout, word.to_bytes(weights, "little")) for word in words]


def main(source: Path) -> None:
    header = (source / "ggml/src/ggml-common.h").read_text()
    for name, weights in WEIGHTS.items():
        entries = read_entries(header, name, weights)
        values = sorted({value for entry in entries for value in entry})
        words = [sum(values.index(v) << i * 16 // weights for i, v in enumerate(entry)) for entry in entries]
        (OUT / f"{name}.bin").write_bytes(struct.pack(f"<{len(words)}H", *words))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
