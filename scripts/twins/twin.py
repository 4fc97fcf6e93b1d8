"""Makes one twin: random weights in a transformers model, its folder, and its GGUF file."""

import copy
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors.torch import save_file

from . import convert, expected, vocabularies
from .expected import Record, write_json

ATTENTION_INPUT = re.compile(r"\b(q_proj|k_proj|qkv_proj|c_attn|Wqkv|query|key|query_key_value)\.weight")
TOKEN_TABLE = re.compile(r"embed|wte|wpe|shared\.|lm_head")


@dataclass(frozen=True)
class Twin:
    model_class: str
    settings: dict[str, Any]
    vocabulary: vocabularies.Vocabulary = vocabularies.byte_level
    record: Callable[[Any, Any], Record] = expected.of_decoder
    # Makes it a sentence-transformers model, with `Dense` modules of these shapes.
    pooling: str | None = None
    dense: tuple[tuple[int, int], ...] = ()
    # What real downloads have in config.json, and transformers does not write.
    saved_settings: dict[str, Any] = field(default_factory=dict)
    side_files: Callable[[Any], dict[str, object]] = lambda tokenizer: {}
    # Corrects the random weights.
    adjust: Callable[[Any], None] = lambda model: None
    dtype: torch.dtype = torch.float16
    converter: Callable[[Path, Path], None] | None = convert.with_llama_cpp


def random_like(name: str, initial: torch.Tensor) -> torch.Tensor:
    """Numbers that keep activations near 1, and make attention sharp enough for positions to show."""
    noise = torch.randn_like(initial)
    if name.endswith("A_log"):
        return noise - 2
    if initial.ndim == 1:
        return initial + 0.2 * noise
    if "relative_attention_bias" in name:
        return noise
    if TOKEN_TABLE.search(name):
        return 0.3 * noise
    return (1.5 if ATTENTION_INPUT.search(name) else 1.0) * noise / initial.shape[-1] ** 0.5


def build(twin: Twin, tokenizer: Any, seed: int) -> Any:
    torch.manual_seed(seed)
    model_class = getattr(transformers, twin.model_class)
    roles = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    settings = copy.deepcopy(twin.settings)
    settings.get("text_config", settings).update(vocab_size=len(tokenizer), **roles)
    model = model_class(model_class.config_class(**settings, attn_implementation="eager")).eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(random_like(name, tensor))
    twin.adjust(model)
    for tensor in model.state_dict().values():
        # The oracle runs in float32, on exactly the numbers that the files will hold.
        tensor.copy_(tensor.to(twin.dtype))
    return model


def routing_margin(twin: Twin, tokenizer: Any, seed: int) -> float | None:
    """How near any token comes to choosing another expert, as a share of its scores' range."""
    with mock.patch("torch.topk", wraps=torch.topk) as topk:
        twin.record(build(twin, tokenizer, seed), tokenizer)
    margins = []
    for call in topk.call_args_list:
        scores = call.args[0].sort(descending=True).values
        chosen = call.kwargs.get("k") or call.args[1]
        lowest = scores.where(scores.isfinite(), torch.inf).amin(-1)
        margins.append(
            ((scores[..., chosen - 1] - scores[..., chosen]) / (scores[..., 0] - lowest)).min().item()
        )
    return min(margins, default=None)


def choose_seed(twin: Twin, tokenizer: Any) -> int:
    """One whose routing will survive a back end's rounding."""
    if twin.pooling or routing_margin(twin, tokenizer, 0) is None:
        return 0
    return max(range(60), key=lambda seed: routing_margin(twin, tokenizer, seed) or 0.0)


def write_modules(folder: Path, pooling: str, dense: list[torch.Tensor]) -> None:
    flag = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken"}[pooling]
    write_json(
        folder / "1_Pooling/config.json", {"word_embedding_dimension": 32, f"pooling_mode_{flag}": True}
    )
    for number, matrix in enumerate(dense, 2):
        settings = {"out_features": matrix.shape[0], "in_features": matrix.shape[1], "bias": False}
        identity = {"activation_function": "torch.nn.modules.linear.Identity"}
        write_json(folder / f"{number}_Dense/config.json", settings | identity)
        save_file({"linear.weight": matrix.half()}, folder / f"{number}_Dense/model.safetensors")
    write_json(folder / "modules.json", modules("Pooling", *["Dense"] * len(dense), "Normalize"))


def modules(*after_transformer: str) -> list[dict[str, object]]:
    return [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{kind}" if at else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for at, kind in enumerate(["Transformer", *after_transformer])
    ]


@torch.no_grad()
def write(twin: Twin, out: Path) -> None:
    transformers.logging.disable_progress_bar()
    folder = out / "hf"
    tokenizer = twin.vocabulary(folder)
    model = build(twin, tokenizer, choose_seed(twin, tokenizer))
    if twin.pooling:
        dense = [random_like("dense", torch.empty(shape)).half().float() for shape in twin.dense]
        write_modules(folder, twin.pooling, dense)
        write_json(out / "expected.json", expected.of_embedder(model, tokenizer, twin.pooling, dense))
    else:
        write_json(out / "expected.json", twin.record(model, tokenizer))

    model.to(twin.dtype).save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text(encoding="utf-8")) | twin.saved_settings
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    for name, contents in twin.side_files(tokenizer).items():
        write_json(folder / name, contents)
    if twin.converter:
        twin.converter(folder, out / "model.gguf")
