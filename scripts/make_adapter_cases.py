"""Writes tests/adapters: random LoRAs and a control vector for twins, and what PEFT makes of them.

Needs torch, transformers, peft and a checkout of llama.cpp, whose converter writes the GGUF forms.
"""

import argparse
import json
import runpy
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from twins import expected

TESTS = Path(__file__).parent.parent / "tests"
OUT = TESTS / "adapters"
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]


@dataclass(frozen=True)
class Case:
    twin: str
    # Besides these, every linear module is adapted.
    settings: dict[str, Any] = field(default_factory=dict)
    also: tuple[str, ...] = ()
    # Whether llama.cpp's converter can write it.
    converts: bool = True
    record: Callable[[Any, Any], expected.Record] = expected.of_decoder


CASES = {
    "llama": Case("llama", also=("embed_tokens", "lm_head")),
    "llama-second": Case("llama", {"r": 5}),
    "llama-patterns": Case(
        "llama",
        {"use_rslora": True, "rank_pattern": {"k_proj": 1}, "alpha_pattern": {r"1\.mlp\.(up|down)_proj": 1}},
        converts=False,
    ),
    "qwen3-tied": Case("qwen3", also=("embed_tokens", "lm_head"), converts=False),
    "phi3": Case("phi3-short"),
    # The converter transposes its pairs, which then fit no model.
    "gpt2": Case("gpt2", {"fan_in_fan_out": True}, converts=False),
    "falcon-40b": Case("falcon-40b"),
    "bloom": Case("bloom"),
    "persimmon": Case("persimmon", converts=False),
    "gemma4": Case("gemma4"),
    "lfm2": Case("lfm2"),
    "qwen35": Case("qwen35"),
    "deepseek3": Case("deepseek3", converts=False),
    "qwen3moe": Case("qwen3moe", {"target_parameters": EXPERTS}, converts=False),
    "gpt-oss": Case("gpt-oss", {"target_parameters": EXPERTS}, converts=False),
    "t5": Case("t5", record=expected.of_encoder_decoder),
    "bert-reranker": Case("bert-reranker", record=expected.of_classifier, converts=False),
}


def load(twin: str) -> tuple[Any, Any]:
    folder = TESTS / "twins" / twin / "hf"
    model_class = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    model = model_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return model.eval(), transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def write_peft(case: Case, folder: Path) -> None:
    model, _ = load(case.twin)
    kinds = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    linears = {name for name, module in model.named_modules() if isinstance(module, kinds)} - {"lm_head"}
    config = peft.LoraConfig(
        **{"r": 3, "lora_alpha": 2} | case.settings, target_modules=sorted(linears) + list(case.also)
    )
    adapted = peft.get_peft_model(model, config)
    for name, parameter in adapted.named_parameters():
        if ".lora_" in name:
            parameter.copy_((0.17 * torch.randn_like(parameter)).half())
    adapted.half().save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    saved = json.loads((folder / "adapter_config.json").read_text(encoding="utf-8"))
    saved |= {"base_model_name_or_path": case.twin, "target_modules": sorted(saved["target_modules"])}
    expected.write_json(folder / "adapter_config.json", saved)


def convert(llama_cpp: Path, twin: str, out: Path) -> None:
    from conversion import get_model_class

    base = TESTS / "twins" / twin / "hf"
    get_model_class(transformers.AutoConfig.from_pretrained(base).architectures[0]).no_mtp = True
    words = ["", out / "peft", "--base", base, "--outfile", out / "adapter.gguf", "--outtype", "f16"]
    with mock.patch("sys.argv", [str(word) for word in words]), mock.patch("logging.basicConfig"):
        runpy.run_path(str(llama_cpp / "convert_lora_to_gguf.py"), run_name="__main__")


def write_case(name: str, llama_cpp: Path) -> None:
    case, out = CASES[name], OUT / name
    torch.manual_seed(list(CASES).index(name))
    write_peft(case, out / "peft")
    model, tokenizer = load(case.twin)
    adapted = peft.PeftModel.from_pretrained(model, out / "peft")
    expected.write_json(out / "expected.json", {"twin": case.twin} | case.record(adapted, tokenizer))
    if case.converts:
        convert(llama_cpp, case.twin, out)


def write_together() -> None:
    """`llama` at 0.5, `llama-second` at -0.75, and the control vector at 2 on layer 1."""
    import gguf

    model, tokenizer = load("llama")
    torch.manual_seed(0)
    directions = 0.2 * torch.randn(model.config.num_hidden_layers + 1, model.config.hidden_size)
    writer = gguf.GGUFWriter(OUT / "control.gguf", "controlvector")
    writer.add_string("controlvector.model_hint", "llama")
    for layer in range(1, len(directions)):
        writer.add_tensor(f"direction.{layer}", directions[layer].numpy())
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()

    model.model.layers[1].register_forward_hook(lambda _, __, output: output + 2 * directions[1])
    adapted = peft.PeftModel.from_pretrained(model, OUT / "llama/peft", "first")
    adapted.load_adapter(OUT / "llama-second/peft", "second")
    adapted.base_model.set_adapter(["first", "second"])
    for module in adapted.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.set_scale("first", 0.5)
            module.set_scale("second", -0.75)
    expected.write_json(OUT / "together.json", expected.of_decoder(adapted, tokenizer))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the checkout")
    parser.add_argument("names", nargs="*", help="the cases to make; by default, all")
    arguments = parser.parse_args()
    llama_cpp = arguments.llama_cpp.resolve()
    sys.path[1:1] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    transformers.logging.disable_progress_bar()
    for name in arguments.names or CASES:
        print(name, flush=True)
        shutil.rmtree(OUT / name, ignore_errors=True)
        write_case(name, llama_cpp)
    write_together()


if __name__ == "__main__":
    main()
