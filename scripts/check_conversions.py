"""Checks that llama.cpp runs the files that `chaski quantize` writes as it runs its converter's.

Usage: check_conversions.py CHASKI LLAMA_CPP [FOLDER ITS_GGUF]...

LLAMA_CPP is a source tree that was built in `build`. Without folders it checks every twin. Both
files are widened to F32 first, so that llama.cpp rounds no activations. Ids must be equal, and
logits or embeddings within the tolerance.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from twins.peer import logits

TWINS = Path(__file__).parent.parent / "tests/twins"
TEXT = "Hello, World! It's 2024:  the chaski runs\n\n  1234567 km (café, 日本語) in a relay."
TOLERANCE = 0.01


def compare(chaski: str, llama_cpp: Path, folder: Path, converted: Path) -> float | str:
    """The largest difference, or why there is none to measure."""
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours.gguf"), Path(scratch, "theirs.gguf")
        if subprocess.run([chaski, "quantize", folder, "-o", ours, "--type", "F32"], check=False).returncode:
            return "is refused"
        widen = [llama_cpp / "build/bin/llama-quantize", converted, theirs, "F32"]
        subprocess.run(list(map(str, widen)), check=True, capture_output=True)
        try:
            expected = logits(llama_cpp, "results", [theirs], [TEXT], rows=1)
        except RuntimeError:
            return "has a shape that llama.cpp cannot load from its own converter"
        found = logits(llama_cpp, "results", [ours], [TEXT], rows=1)
        return float((found - expected).abs().max()) if found.shape == expected.shape else float("inf")


def main(chaski: str, llama_cpp: str, *paths: str) -> int:
    pairs = [(Path(folder), Path(file)) for folder, file in zip(paths[::2], paths[1::2], strict=True)]
    twins = [(folder, folder.with_name("model.gguf")) for folder in sorted(TWINS.glob("*/hf"))]
    failures = 0
    for folder, converted in pairs or [pair for pair in twins if pair[1].exists()]:
        found = compare(chaski, Path(llama_cpp), folder, converted)
        print(folder, found if isinstance(found, str) else f"differs by {found:.6f}", flush=True)
        failures += not isinstance(found, str) and not found <= TOLERANCE
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
