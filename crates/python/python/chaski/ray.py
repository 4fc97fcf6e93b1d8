"""Ray Data stages that generate and embed, with one model in each actor.

A stage keeps the rows' columns and adds its own. A row that cannot be run gets its cause in `error` and
nulls in the others. A row's result does not depend on its batch, so work that Ray repeats after losing
a worker comes out the same.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, Dataset
from typing_extensions import TypedDict, Unpack

from chaski.errors import InvalidRequestError
from chaski.model import Model, Schema
from chaski.options import ChatOptions, EmbedOptions, GenerateOptions
from chaski.stream import Stream

__all__ = ["chat", "embed", "generate"]

_MOST_THREADS = 8
# What a row's own value can cause. The options have been tried before any row is.
_ROW_FAULTS = (InvalidRequestError, TypeError)
_CALL = pa.struct([("id", pa.string()), ("name", pa.string()), ("arguments", pa.string())])


class StageOptions(TypedDict, total=False):
    """Where and how a stage runs."""

    model_options: Mapping[str, Any]
    """For `chaski.Model`. Its `threads` are the CPUs that each actor reserves."""
    actors: int | tuple[int, int] | None
    """How many, or the fewest and the most. By default, as many as fit."""
    batch_size: int
    """The rows that an actor runs together. By default, 128."""
    prefix: str
    """Goes before the names of the new columns."""
    remote_args: Mapping[str, Any]
    """For each actor, such as `num_gpus` or `memory`."""


class GenerateStage(StageOptions, GenerateOptions, total=False):
    """The options of `generate`."""


class ChatStage(StageOptions, ChatOptions, total=False):
    """The options of `chat`."""


class EmbedStage(StageOptions, EmbedOptions, total=False):
    """The options of `embed`."""


def generate(
    dataset: Dataset,
    model: str,
    *,
    column: str = "prompt",
    schema: Schema[Any] = None,
    **options: Unpack[GenerateStage],
) -> Dataset:
    """Continues a column of texts or token ids, as `Model.generate` does."""
    return _stage(Generate, dataset, model, column, schema=schema, **options)


def chat(
    dataset: Dataset,
    model: str,
    *,
    column: str = "messages",
    schema: Schema[Any] = None,
    **options: Unpack[ChatStage],
) -> Dataset:
    """Replies to a column of conversations or of users' messages, as `Model.chat` does."""
    return _stage(Chat, dataset, model, column, schema=schema, **options)


def embed(dataset: Dataset, model: str, *, column: str = "text", **options: Unpack[EmbedStage]) -> Dataset:
    """Embeds a column of texts or token ids, as `Model.embed` does."""
    return _stage(Embed, dataset, model, column, **options)


def _stage(
    actor: type[_Actor],
    dataset: Dataset,
    model: str,
    column: str,
    *,
    model_options: Mapping[str, Any] | None = None,
    actors: int | tuple[int, int] | None = None,
    batch_size: int = 128,
    prefix: str = "",
    remote_args: Mapping[str, Any] | None = None,
    **options: Any,
) -> Dataset:
    loading = dict(model_options or {})
    loading["threads"] = loading.get("threads") or _usual_threads()
    fewest, most = actors if isinstance(actors, tuple) else (actors or 1, actors)
    return dataset.map_batches(
        actor,
        fn_constructor_args=(model, loading, column, prefix, options),
        compute=ActorPoolStrategy(min_size=fewest, max_size=most),
        batch_size=batch_size,
        batch_format="pyarrow",
        **{"num_cpus": loading["threads"], **(remote_args or {})},
    )


def _usual_threads() -> int:
    """What fits on every node that has CPUs, with one to spare for reading and writing."""
    if not ray.is_initialized():
        ray.init()
    cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    return max(1, min([_MOST_THREADS, *(count - 1 for count in cpus if count)]) if any(cpus) else 1)


class _Actor:
    columns: pa.Schema

    def __init__(
        self, model: str, loading: dict[str, Any], column: str, prefix: str, options: dict[str, Any]
    ) -> None:
        # Ray hides other actors' GPUs only from CUDA and its like, which Chaski does not use.
        reserved = ",".join(map(str, ray.get_gpu_ids()))
        self.model = Model(model, **{"device": reserved or "cpu", **loading})
        self.column, self.prefix, self.options = column, prefix, options
        self.try_options()

    def __call__(self, batch: pa.Table) -> pa.Table:
        columns = self.columns.append(pa.field("error", pa.string()))
        if self.column not in batch.column_names:
            raise ValueError(f"there is no column {self.column!r}; there are {batch.column_names}")
        if taken := [
            self.prefix + name for name in columns.names if self.prefix + name in batch.column_names
        ]:
            raise ValueError(f"the columns {taken} exist already; give this stage another prefix")
        results = pa.Table.from_pylist(self.run(batch[self.column].to_pylist()), columns)
        for name in columns.names:
            batch = batch.append_column(self.prefix + name, results[name])
        return batch

    def try_options(self) -> None:
        """Raises for a fault that every row would have."""
        raise NotImplementedError

    def run(self, inputs: list[Any]) -> list[dict[str, Any]]:
        raise NotImplementedError

    def attempt(self, work: Callable[[Any], Any], value: Any) -> Any:
        """The work's result, or else a row with its error."""
        try:
            return {"error": f"{self.column} is null"} if value is None else work(value)
        except _ROW_FAULTS as error:
            return {"error": str(error)}


class Generate(_Actor):
    columns = pa.schema(
        [
            ("generated_text", pa.string()),
            ("finish_reason", pa.string()),
            ("prompt_tokens", pa.int64()),
            ("generated_tokens", pa.int64()),
        ]
    )

    @functools.cached_property
    def start(self) -> Callable[[Any], Any]:
        return functools.partial(self.model.generate_stream, n=1, **self.options)

    def try_options(self) -> None:
        self.start("Hi").close()

    def run(self, inputs: list[Any]) -> list[dict[str, Any]]:
        started = [self.attempt(self.start, value) for value in inputs]
        return [item if isinstance(item, dict) else self.attempt(self.row, item) for item in started]

    def row(self, stream: Stream) -> dict[str, Any]:
        reply = stream.result()
        calls = [
            {"id": call.id, "name": call.name, "arguments": call.arguments_json} for call in reply.tool_calls
        ]
        return {
            "generated_text": reply.text,
            "finish_reason": reply.finish_reason,
            "prompt_tokens": reply.usage.prompt_tokens,
            "generated_tokens": reply.usage.generated_tokens,
            "reasoning": reply.reasoning,
            "tool_calls": calls,
        }


class Chat(Generate):
    columns = pa.schema([*Generate.columns, ("reasoning", pa.string()), ("tool_calls", pa.list_(_CALL))])

    @functools.cached_property
    def start(self) -> Callable[[Any], Any]:
        return functools.partial(self.model.chat_stream, n=1, **self.options)


class Embed(_Actor):
    columns = pa.schema([("embedding", pa.list_(pa.float32()))])

    def try_options(self) -> None:
        self.model.embed([], **self.options)

    def run(self, inputs: list[Any]) -> list[dict[str, Any]]:
        with contextlib.suppress(*_ROW_FAULTS):
            return self.rows(inputs)
        # Inputs are checked before any runs, so finding the bad ones wastes no work.
        return [self.attempt(lambda value: self.rows([value])[0], value) for value in inputs]

    def rows(self, inputs: list[Any]) -> list[dict[str, Any]]:
        return [{"embedding": vector} for vector in self.model.embed(inputs, **self.options)]
