"""From a folder to a GGUF file."""

import json
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

import gguf
import numpy as np
import numpy.typing as npt
from conversion import get_model_class
from conversion.base import TextModel
from safetensors.numpy import load_file, save_file

Tensors = dict[str, npt.NDArray[Any]]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def with_llama_cpp(folder: Path, out: Path, file_type: gguf.LlamaFileType | None = None) -> None:
    config = read_json(folder / "config.json")
    converter = get_model_class(config["architectures"][0])
    converter.no_mtp = "mtp_num_hidden_layers" not in config
    if file_type is None:
        file_type = gguf.LlamaFileType["MOSTLY_BF16" if config["dtype"] == "bfloat16" else "MOSTLY_F16"]
    model = converter(
        folder,
        file_type,
        out,
        eager=True,
        model_name=out.parent.name,
        sentence_transformers_dense_modules=True,
    )
    # It works on half floats unwidened, and so would round what it derives, such as `1 + weight`.
    modify = model.modify_tensors
    model.modify_tensors = lambda tensor, *rest: modify(tensor.float(), *rest)
    # The converter knows only real models' vocabularies, and expects each family to have its own kind.
    is_byte_level = read_json(folder / "tokenizer.json")["model"]["type"] == "BPE"
    if is_byte_level:
        model.set_vocab = model._set_vocab_gpt2
    with mock.patch.object(
        TextModel, "get_vocab_base_pre", return_value="gpt-2" if is_byte_level else "bert-bge"
    ):
        model.write()


def with_other_tensors(folder: Path, out: Path, tensors: Tensors) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / folder.name)
        save_file(tensors, copy / "model.safetensors")
        with_llama_cpp(copy, out)


def keeping_pooler(folder: Path, out: Path) -> None:
    """The converter drops BERT's pooler, which its classifier needs, but keeps DistilBERT's."""
    tensors = load_file(folder / "model.safetensors").items()
    renamed = {name.replace("bert.pooler.dense", "pre_classifier"): tensor for name, tensor in tensors}
    with_other_tensors(folder, out, renamed)


def keeping_no_folder(folder: Path, out: Path) -> None:
    """For a model that Chaski runs only as the architecture that the converter makes of it."""
    with_llama_cpp(folder, out)
    shutil.rmtree(folder)


def stacking_head_norms(folder: Path, out: Path) -> None:
    """The converter means to stack StableLM's norms for each head, but fails to."""
    stacks = defaultdict(list)
    for name, tensor in sorted(load_file(folder / "model.safetensors").items()):
        stacks[re.sub(r"\.norms\.\d+", "", name)].append(tensor)
    with_other_tensors(folder, out, {name: np.stack(parts).squeeze() for name, parts in stacks.items()})


def transposing_experts(folder: Path, out: Path) -> None:
    """Qwen3-VL's downloads have a row for each input, which transformers reads but does not write."""
    tensors = load_file(folder / "model.safetensors")
    tensors |= {name: stack.swapaxes(1, 2).copy() for name, stack in tensors.items() if ".experts." in name}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with_llama_cpp(folder, out)


def as_qwen3_reranker(folder: Path, out: Path) -> None:
    """The converter knows these rerankers by their folder's name."""
    with tempfile.TemporaryDirectory() as scratch:
        with_llama_cpp(shutil.copytree(folder, Path(scratch) / "qwen3-reranker"), out)


def write_gguf(
    out: Path, architecture: str, settings: dict[str, Any], tensors: Tensors, tokenizer: Path
) -> None:
    """Writes a model that the converter cannot, with the byte-level tokenizer in that folder."""
    writer = gguf.GGUFWriter(out, architecture)
    for key, value in settings.items():
        (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(
            f"{architecture}.{key}", value
        )
    ids = read_json(tokenizer / "tokenizer.json")["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if "<|" in token else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(tokenizer, load_merges=True).add_to_gguf(writer)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32) if tensor.ndim == 1 else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def as_persimmon(folder: Path, out: Path) -> None:
    """llama.cpp no longer has Persimmon. Its converter renamed the tensors and kept their layout."""
    names = {
        "model.embed_tokens": "token_embd",
        "model.final_layernorm": "output_norm",
        "lm_head": "output",
        "model.layers": "blk",
        "input_layernorm": "attn_norm",
        "self_attn.query_key_value": "attn_qkv",
        "self_attn.q_layernorm": "attn_q_norm",
        "self_attn.k_layernorm": "attn_k_norm",
        "self_attn.dense": "attn_output",
        "post_attention_layernorm": "ffn_norm",
        "mlp.dense_h_to_4h": "ffn_up",
        "mlp.dense_4h_to_h": "ffn_down",
    }
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        for theirs, ours in names.items():
            name = name.replace(theirs, ours)
        tensors[name] = tensor
    config = read_json(folder / "config.json")
    settings = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "block_count": config["num_hidden_layers"],
        "attention.head_count": config["num_attention_heads"],
        "attention.layer_norm_epsilon": config["layer_norm_eps"],
        "rope.freq_base": config["rope_parameters"]["rope_theta"],
    }
    write_gguf(out, "persimmon", settings, dict(sorted(tensors.items())), folder)
