"""What a request gives back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple

from typing_extensions import TypeVar

from chaski._convert import type_adapter
from chaski.errors import Error

T = TypeVar("T", default=Any)


class Logprob(NamedTuple):
    """How likely the model found a token, before any penalty, filter or temperature."""

    logprob: float
    top: list[tuple[int, float]]
    """The likeliest tokens with their log-probabilities, best first."""


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks you to make."""

    id: str
    name: str
    arguments_json: str
    complete: bool
    """False if the reply was cut off in the arguments, or they are malformed."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments, ready for `function(**call.arguments)`."""
        if not self.complete:
            raise Error(f"the arguments of the call of {self.name} are not whole: {self.arguments_json}")
        return dict(json.loads(self.arguments_json))

    def reply(self, result: Any) -> dict[str, Any]:
        """The message that tells the model this call's result: a text, or anything that JSON can hold."""
        content = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        return {"role": "tool", "tool_call_id": self.id, "name": self.name, "content": content}


@dataclass(frozen=True)
class Usage:
    """A reply's counts of tokens, and where its time went."""

    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    truncated_tokens: int
    shifted_tokens: int
    queued_seconds: float
    prompt_seconds: float
    generation_seconds: float


# Not frozen, which would slow the making of one for each token.
@dataclass(slots=True)
class Chunk:
    """What one token added to a reply. The texts of a reply's chunks join to its text."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    """The calls that ended here, each whole."""
    token: int | None
    """`None` in a sample's last chunk, which holds whatever was held back."""
    logprob: Logprob | None
    sample: int

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Completion(Generic[T]):
    """A whole reply. Two are equal if they say the same, whatever their timings and seeds."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: Literal["stop", "length", "tool_calls"]
    stop: str | None = field(repr=False)
    """The stop string that ended it, if one did."""
    tokens: list[int] = field(repr=False)
    logprobs: list[Logprob] = field(repr=False)
    """One for each token, if `logprobs` was given."""
    prompt_logprobs: list[Logprob] = field(repr=False)
    """One for each token of the prompt but its first, if `prompt_logprobs` was given."""
    seed: int = field(repr=False, compare=False)
    """The seed that repeats it."""
    usage: Usage = field(repr=False, compare=False)
    _schema: Any = field(repr=False, compare=False)

    @property
    def parsed(self) -> T:
        """The text as an instance of the request's `schema`, or as plain JSON if that was a dict."""
        if self.finish_reason == "length":
            raise Error("the reply was cut off by max_tokens or the context, so it cannot be parsed")
        if self._schema is None or isinstance(self._schema, Mapping):
            return json.loads(self.text)
        return type_adapter(self._schema).validate_json(self.text)

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message, to append to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.tool_calls
            if call.complete
        ]
        return message | {"tool_calls": calls} if calls else message

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Stats:
    """What a model's engine holds now, and what it has done since it started."""

    queued: int
    running: int
    cache_bytes: int
    kept_bytes: int
    requests: int
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
