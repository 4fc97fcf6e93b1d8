"""Runs GGUF language models on your own machine.

model = chaski.Model("HuggingFaceTB/SmolLM2-135M-Instruct")
print(model.chat("What is a chaski?").text)
"""

from chaski._native import VERSION as __version__
from chaski._native import Adapter
from chaski.context import Context
from chaski.errors import (
    ClosedError,
    DeviceError,
    Error,
    FileError,
    InvalidRequestError,
    ModelError,
    ModelNotFoundError,
    OutOfMemoryError,
    PromptTooLongError,
    StateError,
    UnsupportedError,
)
from chaski.info import Device, ModelInfo, devices, inspect
from chaski.model import Model
from chaski.results import Chunk, Completion, Logprob, Stats, ToolCall, Usage
from chaski.stream import Stream
from chaski.training import Measure, Trainer

__all__ = [
    "Adapter",
    "Chunk",
    "ClosedError",
    "Completion",
    "Context",
    "Device",
    "DeviceError",
    "Error",
    "FileError",
    "InvalidRequestError",
    "Logprob",
    "Measure",
    "Model",
    "ModelError",
    "ModelInfo",
    "ModelNotFoundError",
    "OutOfMemoryError",
    "PromptTooLongError",
    "StateError",
    "Stats",
    "Stream",
    "ToolCall",
    "Trainer",
    "UnsupportedError",
    "Usage",
    "__version__",
    "devices",
    "inspect",
]
