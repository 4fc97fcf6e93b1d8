"""Asks llama.cpp for logits, through the small C programs beside this file."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import torch

# llama.cpp looks GELU up in a table of half floats, so it is that much less exact where a model has one.
ROUNDED_GELU = {"oracle_error": 0.002}


def logits(
    llama_cpp: Path, name: str, models: list[Path], tokens: Sequence[int | str], rows: int
) -> torch.Tensor:
    """It rounds activations to its weights' type, so `models` should hold floats."""
    program, libraries = models[0].with_name(name), llama_cpp / "build/bin"
    headers = [f"-I{llama_cpp}/include", f"-I{llama_cpp}/ggml/include"]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    source = Path(__file__).with_name(f"{name}.c")
    subprocess.run(["cc", "-w", str(source), "-o", str(program), *headers, *linking], check=True)
    run = subprocess.run(
        [str(part) for part in (program, *models, *tokens)], capture_output=True, check=False
    )
    if run.returncode:
        raise RuntimeError(run.stderr.decode(errors="replace"))
    return torch.frombuffer(bytearray(run.stdout), dtype=torch.float32).view(rows, -1)
