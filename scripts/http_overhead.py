#!/usr/bin/env python3
"""Bounds what HTTP adds to a token, by streaming from a model that takes almost no time.

    scripts/http_overhead.py target/release/chaski

Each figure is the client's whole wait, so it includes the model, the sampler and this script's reading.
"""

import json
import statistics
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

from serving import serve

MODEL = Path(__file__).parents[1] / "tests/twins/llama/model.gguf"
TOKENS = 500
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


def requests(tokens: int) -> dict[str, dict[str, object]]:
    # Letters only, so that every token is an event of its own.
    fields = {"ignore_eos": True, "seed": 1, "logit_bias": [[letter, 100] for letter in "abcdefgh"]}
    return {
        "/v1/chat/completions": {**CHAT, **fields, "max_tokens": tokens},
        "/v1/responses": {"input": "Hi", **fields, "max_output_tokens": tokens},
        "/v1/messages": {**CHAT, **fields, "max_tokens": tokens},
        "/api/chat": {**CHAT, "options": {**fields, "num_predict": tokens}},
        "/completion": {"prompt": "Hi", **fields, "n_predict": tokens},
        "/generate_stream": {"inputs": "Hi", "parameters": {**fields, "max_new_tokens": tokens}},
    }


def milliseconds(connection: HTTPConnection, path: str, tokens: int) -> float:
    body = json.dumps({**requests(tokens)[path], "stream": True})
    began = time.perf_counter()
    connection.request("POST", path, body)
    reply = connection.getresponse()
    events = sum(b"{" in line for line in reply)
    assert reply.status == 200 and events >= tokens, f"{path}: status {reply.status}, {events} events"
    return (time.perf_counter() - began) * 1e3


def main() -> None:
    with serve(sys.argv[1], str(MODEL), "-t", "1") as server:
        connection = HTTPConnection(server.address)
        print(f"{'median ms':24}{'a token':>10}{'a request of one token':>26}")
        for path in requests(1):
            stream = statistics.median(milliseconds(connection, path, TOKENS) for _ in range(5))
            single = statistics.median(milliseconds(connection, path, 1) for _ in range(50))
            print(f"{path:24}{stream / TOKENS:10.3f}{single:26.3f}")


if __name__ == "__main__":
    main()
