#!/usr/bin/env python3
"""Shows how the server's cost grows with a job's size, through each protocol. Linux only.

    scripts/server_scaling.py target/release/chaski MODEL [WORD [TIMES]]

MODEL gives a real vocabulary and chat template to the jobs that stress those; the others run on
tiny models, so that arithmetic hides nothing. WORD chooses jobs by name, and TIMES enlarges them.
Each runs at a tenth of its size and then whole, in a new server.
Times are the server's processor time: a growth of 10 is linear.
"""

import random
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from serving import Served, serve

TWINS = Path(__file__).parents[1] / "tests/twins"
WRITER = [str(TWINS / "llama/model.gguf"), "--chat-template", "chatml"]
WORDS = ["the", "runner", "carried", "12", "knotted", "cords,", "over", "Apurímac's", "bridge.\n"]
Body = dict[str, Any]


def prose(size: int, seed: int = 0) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=size // 5 + 1))[:size]


def chats(messages: list[Body], tokens: int, **fields: object) -> dict[str, Body]:
    fields = {"seed": 1, **fields}
    return {
        "/v1/chat/completions": {"messages": messages, "max_tokens": tokens, **fields},
        "/v1/responses": {"input": messages, "max_output_tokens": tokens, **fields},
        "/v1/messages": {"messages": messages, "max_tokens": tokens, **fields},
        "/api/chat": {"messages": messages, "options": {"num_predict": tokens, **fields}},
    }


def asking(prompt: str, tokens: int, **fields: object) -> dict[str, Body]:
    return chats([{"role": "user", "content": prompt}], tokens, **fields) | {
        "/completion": {"prompt": prompt, "n_predict": tokens, "seed": 1, **fields},
        "/": {"inputs": prompt, "parameters": {"max_new_tokens": tokens, "seed": 1, **fields}},
    }


def clients(path: str, server: Served, count: int) -> None:
    bodies = [asking(prose(60, seed), 32, ignore_eos=True)[path] | {"stream": True} for seed in range(count)]
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(partial(server.post, path), bodies))


def messages(path: str, server: Served, count: int) -> None:
    turns = [{"role": ["assistant", "user"][n % 2], "content": prose(200, n)} for n in range(1, count)]
    # The whole chat is rendered and tokenized, and only its end goes through the model.
    cut = {"truncate_prompt_tokens": 8, "truncate": True, "truncation": "auto"}
    server.post(path, chats(turns, 1).get(path, {"messages": turns}) | cut)


def schema(path: str, tokens: int, server: Served, count: int) -> None:
    kinds = [{"type": "boolean"}, {"enum": ["a", "b"]}, {"type": "string", "maxLength": 2}]
    properties = {f"p{n}": kinds[n % 3] for n in range(count)}
    shape = {"type": "object", "properties": properties, "additionalProperties": False}
    shape["required"] = list(properties)[::2]
    server.post(path, asking("Hi", tokens, json_schema=shape)[path])


def tokenize(field: str, server: Served, size: int) -> None:
    server.post("/tokenize", {field: prose(size)})


def embed(path: str, server: Served, count: int) -> None:
    for start in range(0, count, 4096):
        server.post(path, {"input": [prose(20, n) for n in range(start, min(count, start + 4096))]})


def jobs(model: str) -> Iterator[tuple[str, int, list[str], Callable[[Served, int], None]]]:
    for path in asking("", 0):
        yield f"clients {path}", 256, WRITER, partial(clients, path)
    for path in ["/v1/chat/completions", "/v1/responses", "/api/chat", "/v1/messages/count_tokens"]:
        yield f"messages {path}", 1000, [model, "-c", "16"], partial(messages, path)
    for path in asking("", 0):
        yield f"properties {path}", 200, [model], partial(schema, path, 16)
    yield "properties, all written", 200, [*WRITER, "-c", "8192"], partial(schema, "/completion", 8000)
    for field in ["content", "inputs"]:
        yield f"bytes /tokenize {field}", 10_000_000, [model], partial(tokenize, field)
    for path in ["/v1/embeddings", "/api/embed", "/embeddings"]:
        yield f"embeddings {path}", 4096, [str(TWINS / "bert/model.gguf")], partial(embed, path)


def seconds(server: Served) -> float:
    threads = Path(f"/proc/{server.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_mebibytes(server: Served) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) >> 10


def main() -> None:
    chaski, model, word, factor = [*sys.argv[1:], *["", "1"][len(sys.argv) - 3 :]]
    print(f"{'':38}{'size':>10}{'tenth, s':>10}{'whole, s':>10}{'growth':>8}{'MiB more':>10}")
    for name, size, flags, job in jobs(model):
        if word not in name:
            continue
        size *= int(factor)
        with serve(chaski, *flags, "-t", "1") as server:
            job(server, 2)
            before, times = peak_mebibytes(server), [seconds(server)]
            for count in [size // 10, size]:
                job(server, count)
                times.append(seconds(server))
            tenth, whole, memory = times[1] - times[0], times[2] - times[1], peak_mebibytes(server) - before
        print(f"{name:38}{size:10}{tenth:10.3f}{whole:10.3f}{whole / tenth:8.1f}{memory:10}", flush=True)


if __name__ == "__main__":
    main()
