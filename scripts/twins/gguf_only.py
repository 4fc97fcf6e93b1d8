"""Twins of the architectures that transformers lacks. llama.cpp is their oracle."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import convert, expected, peer, vocabularies
from .twin import random_like

HEADS = 4


@dataclass(frozen=True)
class GgufTwin:
    architecture: str
    key_heads: int = HEADS
    layers: int = 2
    width: int = 32
    layer_norm: bool = False
    fused_qkv: bool = False
    gated: bool = True
    parallel: bool = False
    biased: tuple[str, ...] = ()
    # Qwen's files count the gate's rows too.
    inner_copies: int = 1


TWINS = {
    # llama.cpp tells Baichuan 7B from 13B, which has ALiBi, by their counts of layers.
    "baichuan": GgufTwin("baichuan", layers=32, width=16),
    "baichuan-13b": GgufTwin("baichuan", layers=40, width=16),
    "codeshell": GgufTwin(
        "codeshell",
        key_heads=2,
        layer_norm=True,
        fused_qkv=True,
        gated=False,
        biased=("attn_qkv", "attn_output", "ffn_up", "ffn_down"),
    ),
    "orion": GgufTwin("orion", layer_norm=True),
    "plamo": GgufTwin("plamo", key_heads=2, parallel=True),
    "qwen": GgufTwin("qwen", fused_qkv=True, biased=("attn_qkv",), inner_copies=2),
    "refact": GgufTwin("refact", key_heads=1),
}


def shapes(twin: GgufTwin, vocabulary: int) -> dict[str, tuple[int, ...]]:
    width, keys = twin.width, twin.width // HEADS * twin.key_heads
    rows = (
        {"attn_qkv": width + 2 * keys}
        if twin.fused_qkv
        else {"attn_q": width, "attn_k": keys, "attn_v": keys}
    )
    rows |= dict.fromkeys(["attn_output", "ffn_up", "ffn_down", *["ffn_gate"] * twin.gated], width)
    norms = ["output_norm"]
    found: dict[str, tuple[int, ...]] = {
        f"{name}.weight": (vocabulary, width) for name in ("token_embd", "output")
    }
    for scope in (f"blk.{layer}" for layer in range(twin.layers)):
        norms += [f"{scope}.attn_norm"] + [f"{scope}.ffn_norm"] * (not twin.parallel)
        found |= {f"{scope}.{name}.weight": (count, width) for name, count in rows.items()}
        found |= {f"{scope}.{name}.bias": (rows[name],) for name in twin.biased}
    return found | {
        f"{norm}.{part}": (width,) for norm in norms for part in ["weight", *["bias"] * twin.layer_norm]
    }


def settings(twin: GgufTwin) -> dict[str, Any]:
    return {
        "context_length": 2048,
        "embedding_length": twin.width,
        "feed_forward_length": twin.width * twin.inner_copies,
        "block_count": twin.layers,
        "attention.head_count": HEADS,
        "attention.head_count_kv": twin.key_heads,
        f"attention.layer_norm_{'' if twin.layer_norm else 'rms_'}epsilon": 1e-5,
    }


def write(twin: GgufTwin, out: Path, llama_cpp: Path) -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tokenizer = vocabularies.byte_level(scratch)
        tensors = {}
        for name, shape in shapes(twin, len(tokenizer)).items():
            weights = random_like(name, torch.full(shape, float(name.endswith("norm.weight"))))
            tensors[name] = (weights * (4 if name == "token_embd.weight" else 1)).half().numpy()
        convert.write_gguf(out / "model.gguf", twin.architecture, settings(twin), tensors, scratch)
        wide = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
        convert.write_gguf(scratch / "wide.gguf", twin.architecture, settings(twin), wide, scratch)
        tokens = tokenizer(expected.TEXT).input_ids
        likeliest = expected.likeliest(
            peer.logits(llama_cpp, "logits", [scratch / "wide.gguf"], tokens, len(tokens))
        )
    record = {"text": expected.TEXT, "tokens": tokens, "likeliest": likeliest}
    expected.write_json(out / "expected.json", record | ({} if twin.gated else peer.ROUNDED_GELU))
