import re

import ollama
import pytest
from harness import CALLS, GREETING, HI, REMARK, THOUGHT, TOOL, expected


@pytest.fixture(scope="module")
def client(server):
    return ollama.Client(host=server.url)


def test_chat_and_generate(client):
    assert client.chat("greeter:latest", HI, keep_alive="5m").message.content == GREETING
    parts = list(client.generate("greeter", "Hi", stream=True))
    assert "".join(part.response for part in parts) == GREETING
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    cut = client.generate("greeter", "Hi", options={"num_predict": 2})
    assert (cut.response, cut.done_reason, cut.eval_count) == ("Allill", "length", 2)


def test_thinking_and_tool_calls_stream_and_go_back(client):
    parts = [part.message for part in client.chat("agent", HI, tools=[TOOL], think=True, stream=True)]
    assert "".join(part.thinking or "" for part in parts) == THOUGHT
    assert "".join(part.content for part in parts) == REMARK
    assert [call.function.arguments for part in parts for call in part.tool_calls or []] == CALLS
    message = client.chat("agent", HI, tools=[TOOL]).message
    result = {"role": "tool", "tool_name": "write", "content": "ok"}
    assert client.chat("greeter", [*HI, message, result], tools=[TOOL]).done_reason == "stop"


def test_a_format_binds_even_random_weights(client):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    reply = client.chat("llama", HI, format=schema | {"additionalProperties": False}, options={"seed": 1})
    assert re.fullmatch(r'\{\s*"ok"\s*:\s*(true|false)\s*\}', reply.message.content)


def test_embed(client):
    oracle = expected("bert")
    reply = client.embed("bert", [oracle["text"]])
    assert reply.embeddings[0] == pytest.approx(oracle["embedding"], abs=0.01)
    assert reply.prompt_eval_count == len(oracle["tokens"])


def test_the_library(client, models):
    listed = {model.model: model for model in client.list().models}
    assert listed["llama"].size == (models / "llama.gguf").stat().st_size
    shown = client.show("llama")
    assert (shown.details.family, shown.modelinfo["llama.context_length"]) == ("llama", 2048)
    client.generate("llama")
    assert "llama" in [model.model for model in client.ps().models]
    with pytest.raises(ollama.ResponseError, match="not found") as refusal:
        client.chat("absent", HI)
    assert refusal.value.status_code == 404
