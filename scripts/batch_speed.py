#!/usr/bin/env python3
"""Times `chaski batch` beside the server under 16 clients, on the same requests, loading included.

    scripts/batch_speed.py target/release/chaski MODEL

The requests either share nothing but the chat template, or take turns among 8 system prompts.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import serve

REQUESTS = 64
REPLY_TOKENS = 32
WORDS = [
    "road",
    "runner",
    "knot",
    "cord",
    "llama",
    "bridge",
    "river",
    "stone",
    "maize",
    "salt",
    "snow",
    "sun",
]


def request(number: int, is_shared: bool) -> dict[str, Any]:
    def message(role: str, seed: int, words: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(random.Random(f"{role}{seed}").choices(WORDS, k=words))}

    system = [message("system", number % 8, 120)] if is_shared else []
    messages = [*system, message("user", number, 24)]
    return {"messages": messages, "seed": number, "max_tokens": REPLY_TOKENS, "ignore_eos": True}


def by_server(chaski: str, model: str, requests: list[dict[str, Any]]) -> list[Any]:
    with serve(chaski, model) as server, ThreadPoolExecutor(16) as clients:
        replies = clients.map(lambda body: server.post("/v1/chat/completions", body), requests)
        return [json.loads(reply)["choices"] for reply in replies]


def by_batch(chaski: str, model: str, requests: list[dict[str, Any]]) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        output, lines = Path(folder, "out.jsonl"), "\n".join(map(json.dumps, requests)).encode()
        subprocess.run([chaski, "batch", model, "-i", "-", "-o", output], input=lines, check=True)
        return [json.loads(line)["response"]["body"]["choices"] for line in output.read_bytes().splitlines()]


def main() -> None:
    chaski, model = sys.argv[1:]
    for is_shared in [False, True]:
        requests, replies = [request(number, is_shared) for number in range(REQUESTS)], []
        for answer in [by_server, by_batch]:
            began = time.perf_counter()
            replies.append(answer(chaski, model, requests))
            rate = REQUESTS * REPLY_TOKENS / (time.perf_counter() - began)
            print(
                f"{'shared' if is_shared else 'distinct':10}{answer.__name__:12}{rate:6.0f} tokens a second"
            )
        assert replies[0] == replies[1], "the replies differ"


if __name__ == "__main__":
    main()
