"""Writes crates/train/tests/fixtures: PyTorch's gradients on twins, and PEFT's loss curves.

Needs torch, transformers, peft and a checkout of llama.cpp, whose converter puts gradients into
GGUF's names and layouts.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers

ROOT = Path(__file__).parent.parent
TWINS = ROOT / "tests/twins"
OUT = ROOT / "crates/train/tests/fixtures"

GRADIENTS = """llama llama-linear mixtral mistral3 granite qwen3 qwen3moe qwen35 qwen35moe gemma3 gemma4
    gemma4-moe gpt-oss phi3-short lfm2 deepseek2 deepseek3 gpt2 bloom falcon phi2"""
# A gradient is kept as its length and its products with this many vectors of signs.
PROBES = 3
# GGUF holds minus the exponential of A_log, which must stay negative.
DECAY_STEP = 1 / 64

# Tokens, and the ranges of those that are scored.
Example = tuple[list[int], list[tuple[int, int]]]


def load(name: str) -> Any:
    folder = TWINS / name / "hf"
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    ).eval()


def tokens_of(name: str) -> list[int]:
    return json.loads((TWINS / name / "expected.json").read_text(encoding="utf-8"))["tokens"]


def mean_loss(model: Any, examples: list[Example]) -> torch.Tensor:
    losses = []
    for tokens, scored in examples:
        ids = torch.tensor(tokens)
        at = torch.tensor([index for start, end in scored for index in range(start, end)])
        logits = model(ids[None], use_cache=False).logits[0]
        losses.append(torch.nn.functional.cross_entropy(logits[at - 1], ids[at], reduction="none"))
    return torch.cat(losses).mean()


def summary(gradient: Any) -> list[float]:
    index = np.arange(1, gradient.size + 1, dtype=np.uint64)
    mixed = index * index * np.uint64(0x9E3779B97F4A7C15)
    signs = [1 - 2 * (mixed >> np.uint64(63 - probe) & np.uint64(1)).astype(float) for probe in range(PROBES)]
    return [float(f"{number:.5g}") for number in [np.linalg.norm(gradient), *(signs @ gradient)]]


def read_gguf(path: Path) -> dict[str, Any]:
    import gguf

    tensors = gguf.GGUFReader(path).tensors
    return {t.name: gguf.dequantize(t.data, t.tensor_type).astype(float).ravel() for t in tensors}


def gradients(name: str) -> dict[str, object]:
    """The converter is linear, so the gradient is what a step down it takes from each tensor."""
    import gguf
    from twins import convert

    model, tokens = load(name), tokens_of(name)
    end = len(tokens)
    examples = [(tokens, [(3, 20), (24, end)]), (tokens[10:29], [(9, 19)]), (tokens[::-1], [(1, end)])]
    # GGUF stores Gemma 4's layer scales as weights, where transformers has buffers.
    scales = [(key, scale.requires_grad_()) for key, scale in model.named_buffers() if "layer_scalar" in key]
    loss = mean_loss(model, examples)
    loss.backward()
    for parameter_name, parameter in [*model.named_parameters(), *scales]:
        if parameter_name.endswith("A_log"):
            size = parameter.data.exp()
            parameter.data = (size - DECAY_STEP * parameter.grad / size).log()
        elif parameter.grad is not None:
            parameter.data -= parameter.grad
    with tempfile.TemporaryDirectory() as scratch:
        folder, stepped = Path(scratch) / "hf", Path(scratch) / "model.gguf"
        model.save_pretrained(folder)
        shutil.copytree(
            TWINS / name / "hf", folder, ignore=lambda *_: ["model.safetensors"], dirs_exist_ok=True
        )
        convert.with_llama_cpp(folder, stepped, gguf.LlamaFileType.ALL_F32)
        before, after = read_gguf(TWINS / name / "model.gguf"), read_gguf(stepped)
    steps = {key: (before[key] - after[key]) / (DECAY_STEP if key.endswith("ssm_a") else 1) for key in before}
    tensors = {key: summary(step) for key, step in steps.items() if step.any()}
    return {"examples": examples, "loss": loss.item(), "tensors": tensors}


def curve(name: str, is_lora: bool) -> dict[str, object]:
    """Fifteen steps over ten examples, four at a time and in order."""
    model, tokens = load(name), tokens_of(name)
    examples = [(tokens[3 * at : 4 * at + 16], [(at + 2, at + 16)]) for at in range(10)]
    optimizer: torch.optim.Optimizer
    if is_lora:
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, target_modules="all-linear"))
        for parameter_name, factor in model.named_parameters():
            if "lora_A" in parameter_name:
                start = (torch.arange(factor.numel()) * 37 % 101 - 50) / 300
                factor.data = start.reshape(factor.shape)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trained, lr=0.01, weight_decay=0.5)
        schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 3, 15)
    else:
        trained = list(model.parameters())
        optimizer = torch.optim.SGD(trained, lr=0.1, momentum=0.9)
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, 3, 15)
    losses, norms = [], []
    for step in range(15):
        loss = mean_loss(model, examples[4 * (step % 3) :][:4])
        loss.backward()
        losses.append(round(loss.item(), 6))
        norms.append(round(torch.nn.utils.clip_grad_norm_(trained, 2.0).item(), 6))
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return {"twin": name, "is_lora": is_lora, "examples": examples, "losses": losses, "norms": norms}


def write(name: str, cases: object) -> None:
    (OUT / name).write_text(
        json.dumps(cases, separators=(",", ":"), allow_nan=False) + "\n", encoding="utf-8"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the checkout")
    llama_cpp = parser.parse_args().llama_cpp.resolve()
    # The converter and its version of the gguf package are importable only from the checkout.
    sys.path[1:1] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    curves = [curve(name, is_lora=True) for name in ["llama", "phi3-short", "qwen35"]]
    write("curves.json", [*curves, curve("gemma3", is_lora=False)])
    write("gradients.json", {name: gradients(name) for name in GRADIENTS.split()})


if __name__ == "__main__":
    main()
