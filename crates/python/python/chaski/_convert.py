"""Python's values in the forms that the native module takes, and back."""

from __future__ import annotations

import functools
import inspect
import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from chaski._native import Adapter
from chaski.errors import InvalidRequestError
from chaski.options import Adapters, Messages, Tool

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from pydantic import TypeAdapter

    Floats: TypeAlias = NDArray[np.float32]


def to_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
    except ValueError as error:
        raise InvalidRequestError(str(error)) from None


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be given to Chaski")


def conversation(messages: Messages) -> str:
    if isinstance(messages, Mapping):
        raise TypeError("messages must be a text or a list of messages, not one message")
    return to_json([{"role": "user", "content": messages}] if isinstance(messages, str) else messages)


def request(options: Mapping[str, Any], schema: Any) -> str:
    """A request's options but for its adapters."""
    fields = {name: value for name, value in options.items() if name != "adapters"}
    if schema is not None:
        fields["json_schema"] = schema if isinstance(schema, Mapping) else _json_schema(schema)
    if fields.get("tools") is not None:
        fields["tools"] = [_tool(tool) for tool in fields["tools"]]
    if fields.get("logit_bias") is not None:
        # JSON has no infinity, so false stands for it.
        biases = fields["logit_bias"].items()
        fields["logit_bias"] = {str(token): False if bias == -math.inf else bias for token, bias in biases}
    return to_json(fields)


@functools.lru_cache(maxsize=256)
def type_adapter(kind: Any) -> TypeAdapter[Any]:
    try:
        from pydantic import TypeAdapter
    except ImportError as error:
        raise ImportError("a type or a function as a schema needs: pip install pydantic") from error
    return TypeAdapter(kind)


@functools.lru_cache(maxsize=256)
def _json_schema(kind: Any) -> dict[str, Any]:
    return type_adapter(kind).json_schema()


def _tool(tool: Tool) -> Mapping[str, Any]:
    if isinstance(tool, Mapping):
        return tool
    function = {
        "name": tool.__name__,
        "description": inspect.cleandoc(tool.__doc__ or ""),
        "parameters": _json_schema(tool),
    }
    return {"type": "function", "function": function}


def scaled(adapters: Adapters) -> list[tuple[Adapter, float]]:
    if isinstance(adapters, Mapping):
        return list(adapters.items())
    return [(adapter, 1.0) for adapter in ([adapters] if isinstance(adapters, Adapter) else adapters)]


def floats(data: bytearray) -> Floats:
    # Imported late, so that the command and plain generation start without it.
    import numpy as np

    return np.frombuffer(data, np.float32)
