"""Gives twins prediction heads. llama.cpp is their oracle."""

import re
import tempfile
from pathlib import Path

import gguf
import torch
import transformers
from safetensors.torch import load_file, save_file

from . import catalogue, convert, expected, peer, vocabularies
from .twin import random_like


def add_qwen35_head(out: Path) -> Path:
    """Adds the head that transformers leaves out: a layer like the last, under the downloads' names."""
    folder = out / "hf"
    tensors, config = load_file(folder / "model.safetensors"), convert.read_json(folder / "config.json")
    width, last = config["hidden_size"], re.compile(rf".*layers\.{config['num_hidden_layers'] - 1}\.")
    shapes = {
        last.sub("mtp.layers.0.", name): tuple(tensors[name].shape) for name in tensors if last.match(name)
    }
    shapes |= {
        f"mtp.{norm}.weight": (width,) for norm in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    }
    shapes["mtp.fc.weight"] = (width, 2 * width)
    tensors |= {name: random_like(name, torch.zeros(shapes[name])).half() for name in sorted(shapes)}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    expected.write_json(folder / "config.json", config | {"mtp_num_hidden_layers": 1})
    convert.with_llama_cpp(folder, out / "model.gguf")
    return folder


def add_gemma4_assistant(out: Path) -> Path:
    folder = out / "mtp-hf"
    text = catalogue.GEMMA4 | {
        "vocab_size": len(vocabularies.byte_level(folder)),
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "layer_types": [catalogue.WINDOW, catalogue.WINDOW, catalogue.FULL],
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "final_logit_softcapping": None,
    }
    config = transformers.Gemma4AssistantConfig(text_config=text, backbone_hidden_size=32)
    model = transformers.Gemma4AssistantForCausalLM(config)
    for name, tensor in model.state_dict().items():
        tensor.copy_(random_like(name, tensor))
    catalogue.soften("q_norm.weight", by=0.5)(model)
    model.half().save_pretrained(folder)
    convert.with_llama_cpp(folder, out / "mtp-model.gguf")
    return folder


TWINS = {"qwen35-mtp": add_qwen35_head, "qwen35moe-mtp": add_qwen35_head, "gemma4": add_gemma4_assistant}


@torch.no_grad()
def write(name: str, out: Path, llama_cpp: Path) -> None:
    torch.manual_seed(0)
    folders = [out / "hf", TWINS[name](out)]
    tokens = convert.read_json(out / "expected.json")["tokens"][:24]
    with tempfile.TemporaryDirectory() as scratch:
        models = [Path(scratch) / f"{folder.name}.gguf" for folder in folders]
        for folder, model in zip(folders, models, strict=True):
            convert.with_llama_cpp(folder, model, gguf.LlamaFileType.ALL_F32)
        logits = peer.logits(llama_cpp, "guesses", models, tokens, 2 * (len(tokens) - 2))
    record = {"tokens": tokens, "likeliest": expected.likeliest(logits)}
    expected.write_json(out / "expected-head.json", record | (peer.ROUNDED_GELU if name == "gemma4" else {}))
