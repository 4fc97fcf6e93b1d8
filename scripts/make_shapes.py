"""Writes GGUF files with the shapes of real models and random weights, in the Q4_K_M mix.

They say nothing sensible, but cost what the real models cost, so they serve for measuring speed and
memory. Needs only the gguf package.
"""

import argparse
import itertools
import math
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import numpy as np
import numpy.typing as npt

Type: TypeAlias = gguf.GGMLQuantizationType
Array: TypeAlias = npt.NDArray[Any]
# A matrix is drawn from this many different blocks.
DISTINCT_BLOCKS = 4096
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
random = np.random.default_rng(0)


@dataclass
class Model:
    architecture: str
    vocabulary: int
    settings: dict[str, Any]
    # Each is a row for each output, with its type.
    matrices: dict[str, tuple[tuple[int, ...], Type]] = field(default_factory=dict)
    floats: dict[str, Array] = field(default_factory=dict)

    def matrix(self, name: str, *shape: int, kind: Type = Type.Q4_K) -> None:
        self.matrices[f"{name}.weight"] = (shape, kind)

    def float_matrix(self, name: str, *shape: int) -> None:
        self.floats[f"{name}.weight"] = random.normal(0, shape[-1] ** -0.5, shape)

    def norms(self, scope: str, width: int, *names: str, size: float = 1.0) -> None:
        for name in names:
            self.floats[f"{scope}{name}.weight"] = size * random.normal(1, 0.1, width)

    def layers(self, count: int) -> Iterator[tuple[int, str, Type]]:
        """Each layer's index, its scope, and the type that Q4_K_M gives its most sensitive matrices."""
        for layer in range(count):
            is_finer = not count // 8 <= layer < 7 * count // 8 or (layer - count // 8) % 3 == 2
            yield layer, f"blk.{layer}.", Type.Q6_K if is_finer else Type.Q4_K

    def attention(self, scope: str, head: int, keys: int, finer: Type, copies: int = 1) -> None:
        """With no `keys`, the layer borrows another's. Gated queries have two `copies`."""
        width, queries = self.settings["embedding_length"], self.settings["attention.head_count"] * head
        self.matrix(f"{scope}attn_q", copies * queries, width)
        self.matrix(f"{scope}attn_output", width, queries)
        self.norms(scope, head, "attn_q_norm", size=head**-0.5 if self.architecture == "gemma4" else 1.0)
        if keys:
            self.matrix(f"{scope}attn_k", keys * head, width)
            self.matrix(f"{scope}attn_v", keys * head, width, kind=finer)
            self.norms(scope, head, "attn_k_norm")

    def feed_forward(self, scope: str, inner: int, finer: Type, *experts: int) -> None:
        width, suffix = self.settings["embedding_length"], "_exps" if experts else ""
        self.matrix(f"{scope}ffn_gate{suffix}", *experts, inner, width)
        self.matrix(f"{scope}ffn_up{suffix}", *experts, inner, width)
        self.matrix(f"{scope}ffn_down{suffix}", *experts, width, inner, kind=finer)


def sizes(layers: int, width: int, heads: int, keys: int, head: int, base: float) -> dict[str, Any]:
    return {
        "block_count": layers,
        "context_length": 131072,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": keys,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": base,
    }


def qwen35() -> Model:
    """Qwen3.5-0.8B, with its head for drafting."""
    layers, width, inner, heads, head = 24, 1024, 3584, 16, 128
    settings = sizes(layers + 1, width, 8, 2, 256, 1e7) | {
        "feed_forward_length": inner,
        "nextn_predict_layers": 1,
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.state_size": head,
        "ssm.group_count": heads,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * head,
    }
    model = Model("qwen35", 248320, settings)
    model.matrix("token_embd", model.vocabulary, width, kind=Type.Q6_K)
    for layer, scope, finer in model.layers(layers + 1):
        model.norms(scope, width, "attn_norm", "post_attention_norm")
        model.feed_forward(scope, inner, finer)
        if layer % 4 == 3 or layer == layers:
            model.attention(scope, 256, 2, finer, copies=2)
            continue
        model.matrix(f"{scope}attn_qkv", 3 * heads * head, width, kind=finer)
        model.matrix(f"{scope}attn_gate", heads * head, width)
        model.matrix(f"{scope}ssm_alpha", heads, width)
        model.matrix(f"{scope}ssm_beta", heads, width)
        model.matrix(f"{scope}ssm_out", width, heads * head)
        model.float_matrix(f"{scope}ssm_conv1d", 3 * heads * head, 4)
        model.norms(scope, head, "ssm_norm")
        model.floats[f"{scope}ssm_dt.bias"] = random.normal(0, 1, heads)
        model.floats[f"{scope}ssm_a"] = -np.exp(random.normal(-2, 1, heads))
    model.matrix(f"blk.{layers}.nextn.eh_proj", width, 2 * width)
    model.norms(f"blk.{layers}.nextn.", width, "enorm", "hnorm", "shared_head_norm")
    return model


def gemma4() -> Model:
    """Gemma 4 E2B."""
    layers, lenders, width, own = 35, 15, 1536, 256
    inners = [6144] * lenders + [12288] * (layers - lenders)
    is_windowed = [layer % 5 != 4 for layer in range(layers)]
    settings = sizes(layers, width, 8, 1, 512, 1e6) | {
        "feed_forward_length": inners,
        "embedding_length_per_layer_input": own,
        "final_logit_softcapping": 30.0,
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": is_windowed,
        "attention.shared_kv_layers": layers - lenders,
        "rope.freq_base_swa": 1e4,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
    }
    model = Model("gemma4", 262144, settings)
    model.matrix("token_embd", model.vocabulary, width, kind=Type.Q6_K)
    model.matrix("per_layer_token_embd", model.vocabulary, layers * own, kind=Type.Q6_K)
    model.matrix("per_layer_model_proj", layers * own, width, kind=Type.BF16)
    model.norms("", own, "per_layer_proj_norm")
    model.floats["rope_freqs.weight"] = np.array([1.0] * 64 + [1e30] * 192)
    for layer, scope, finer in model.layers(layers):
        model.norms(
            scope, width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"
        )
        model.norms(scope, 1, "layer_output_scale", size=0.8)
        model.attention(scope, 256 if is_windowed[layer] else 512, int(layer < lenders), finer)
        model.feed_forward(scope, inners[layer], finer)
        model.matrix(f"{scope}inp_gate", own, width)
        model.matrix(f"{scope}proj", width, own)
    return model


def qwen3moe() -> Model:
    """Qwen3-30B-A3B, with a quarter of its layers and half of its experts."""
    layers, width, experts, inner = 12, 2048, 64, 768
    settings = sizes(layers, width, 32, 4, 128, 1e6) | {
        "feed_forward_length": 6144,
        "expert_count": experts,
        "expert_used_count": 8,
        "expert_feed_forward_length": inner,
    }
    model = Model("qwen3moe", 151936, settings)
    model.matrix("token_embd", model.vocabulary, width)
    model.matrix("output", model.vocabulary, width, kind=Type.Q6_K)
    for _, scope, finer in model.layers(layers):
        model.norms(scope, width, "attn_norm", "ffn_norm")
        model.attention(scope, 128, 4, finer)
        model.float_matrix(f"{scope}ffn_gate_inp", experts, width)
        model.feed_forward(scope, inner, finer, experts)
    return model


def random_blocks(kind: Type, spread: float) -> Array:
    """Blocks whose weights have a mean of 0 and about this standard deviation."""
    blocks = random.integers(0, 256, (DISTINCT_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    if kind == Type.Q6_K:
        # Codes have a deviation of 18.5, and their random scales one of 74.
        blocks[:, -2:] = np.array([spread / (18.5 * 74)], np.float16).view(np.uint8)
        return blocks
    # Codes have a deviation of 4.6 about 7.5. Each scale is about 48, and equals its minimum.
    blocks[:, :4] = (np.array([1, 7.5]) * spread / (4.6 * 48)).astype(np.float16).view(np.uint8)
    blocks[:, 4:8] |= 0xA0
    blocks[:, 8:12] = blocks[:, 4:8]
    blocks[:, 12:16] = (blocks[:, 12:16] & 15) * 17
    return blocks


def random_matrix(name: str, shape: tuple[int, ...], kind: Type) -> Array:
    # Products keep their input's size. A tiny input table would let attention decide every router's choice.
    spread = 0.05 if "token_embd" in name else shape[-1] ** -0.5
    if kind == Type.BF16:
        return np.asarray(gguf.quantize(random.normal(0, spread, shape).astype(np.float32), kind))
    count = math.prod(shape) // gguf.GGML_QUANT_SIZES[kind][0]
    return random_blocks(kind, spread).take(random.integers(0, DISTINCT_BLOCKS, count), axis=0)


def add_tokenizer(writer: gguf.GGUFWriter, size: int) -> None:
    """Byte-level BPE over short runs of letters, with ChatML."""
    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    singles = list(gguf.vocab.bytes_to_unicode().values())
    runs = (itertools.product(string.ascii_lowercase, repeat=length) for length in (2, 3, 4))
    words = ["".join(run) for run in itertools.islice(itertools.chain(*runs), size - len(controls) - 256)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*controls, *singles, *words])
    writer.add_token_types([gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.NORMAL] * (size - 3))
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in words])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)


def write(model: Model, path: Path) -> None:
    model.norms("", model.settings["embedding_length"], "output_norm")
    writer = gguf.GGUFWriter(path, model.architecture)
    writer.add_name(f"random {model.architecture}")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    adders: dict[type, Any] = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for key, value in model.settings.items():
        adders[type(value)](f"{model.architecture}.{key}", value)
    add_tokenizer(writer, model.vocabulary)
    for name, numbers in model.floats.items():
        writer.add_tensor_info(name, numbers.shape, np.dtype(np.float32), 4 * numbers.size)
    for name, (shape, kind) in model.matrices.items():
        stored = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(name, stored, np.dtype(np.uint8), math.prod(stored), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for numbers in model.floats.values():
        writer.write_tensor_data(numbers.astype(np.float32))
    for name, (shape, kind) in model.matrices.items():
        writer.write_tensor_data(random_matrix(name, shape, kind))
    writer.close()


def main() -> None:
    models = {"qwen35-0.8B": qwen35, "gemma4-E2B": gemma4, "qwen3moe-4B": qwen3moe}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write them; all three take 6.6 GB")
    parser.add_argument("--only", choices=models, help="the one to write")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in [arguments.only] if arguments.only else models:
        path = arguments.folder / f"{name}-Q4_K_M.gguf"
        write(models[name](), path)
        print(path)


if __name__ == "__main__":
    main()
