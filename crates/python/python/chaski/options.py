"""The keyword arguments of Chaski's calls, for type checkers. One left out, or `None`, has its default."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from chaski._native import Adapter

Path: TypeAlias = str | PathLike[str]
Prompt: TypeAlias = str | Sequence[int]
"""A text or its token ids."""
Messages: TypeAlias = str | Sequence[Mapping[str, Any]]
"""A conversation in the form of OpenAI's API, or just a user's message."""
Adapters: TypeAlias = Adapter | Sequence[Adapter] | Mapping[Adapter, float]
"""One adapter or several, or a scale for each."""
Tool: TypeAlias = Mapping[str, Any] | Callable[..., Any]
"""A tool in the form of OpenAI's API, a function with type hints, or a pydantic model."""


class FileOptions(TypedDict, total=False):
    """How a model's files are read."""

    context: int | None
    threads: int | None
    quantize: str | None
    chat_template: str | None
    memory: int | None
    mmap: bool
    mlock: bool


class OpenOptions(FileOptions, total=False):
    """How a model is opened, and where it would run."""

    device: int | str | None
    gpu_layers: int | None
    tensor_split: Sequence[float] | None
    cpu_experts: int | None
    gpu_memory: int | None
    cooperative_matrices: bool


class ModelOptions(OpenOptions, total=False):
    """How a model is loaded, and how its requests are batched and cached."""

    copy_per_node: bool
    head: bool | Path
    parallel: int | None
    batch: int
    kv: Literal["f16", "q8_0"]
    reuse_bytes: int | None
    speculation: bool
    draft: Path | None
    workers: int | None
    cores: str | Sequence[str]
    disk_cache: Path | None
    disk_cache_bytes: int | None


class GenerateOptions(TypedDict, total=False):
    """How a reply is written. Sampling is by default as the model's files say."""

    max_tokens: int | None
    stop: str | Sequence[str] | None
    stop_tokens: Sequence[int] | None
    ignore_eos: bool
    truncate: bool
    context_shift: bool
    logprobs: int | None
    prompt_logprobs: int | None
    regex: str | None
    gbnf: str | None
    lark: str | None
    adapters: Adapters | None
    scope: str

    seed: int | None
    temperature: float | None
    temperature_first: bool
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    tail_free: float | None
    logit_bias: Mapping[int, float] | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    penalty_last_n: int | None
    penalize_prompt: bool
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_last_n: int | None
    dry_breakers: Sequence[str] | None


class ChatOptions(GenerateOptions, total=False):
    """What a chat takes besides."""

    tools: Sequence[Tool] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool
    reasoning_budget: int | None
    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool


class EmbedOptions(TypedDict, total=False):
    """How embeddings are made. By default they are pooled as the model says, and have unit length."""

    normalize: bool
    dimensions: int | None
    pooling: Literal["mean", "cls", "last"] | None
    truncate: bool
    adapters: Adapters | None


class ContextOptions(TypedDict, total=False):
    """The sizes of a `Context`."""

    context: int | None
    threads: int | None
    batch: int
    kv: Literal["f16", "q8_0"]


class TrainOptions(FileOptions, total=False):
    """What is trained, and how. The names and defaults are those of `chaski finetune`."""

    full: bool
    rank: int | None
    alpha: float | None
    tensors: Sequence[str]
    recompute: bool
    transposes: bool
    raw: bool
    eval_split: float
    eval_every: int | None
    seed: int
    epochs: int
    steps: int | None
    batch_size: int
    accumulate: int
    optimizer: Literal["adamw", "sgd"]
    momentum: float | None
    learning_rate: float | None
    warmup: int | None
    decay: Literal["cosine", "linear", "constant"]
    weight_decay: float
    clip: float
