"""Two replicas behind vllm-router, as docs/replicas.md sets them up."""

import random
import socket
import string
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from harness import Endpoint, Server, twin, wait_until

CHAT = "/v1/chat/completions"
KEY = "shared-key"
FLAGS = [twin("llama"), "-t", 1, "--chat-template", "chatml", "--api-key", KEY]
GAUGES = ["vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def chat(topic, question, **fields):
    system = "".join(random.Random(topic).choices(string.ascii_lowercase + " ", k=400))
    messages = [{"role": "system", "content": system}, {"role": "user", "content": f"Question {question}"}]
    return {"model": "model", "messages": messages, "seed": question, "max_tokens": 4} | fields


def text(reply):
    return reply["choices"][0]["message"]["content"]


@pytest.fixture
def replicas():
    with Server(*FLAGS, key=KEY) as first, Server(*FLAGS, key=KEY) as second:
        yield first, second


@pytest.fixture
def router(replicas):
    port = free_port()
    words = [Path(sys.executable).with_name("vllm-router"), "--policy", "cache_aware"]
    words += ["--worker-urls", *(replica.url for replica in replicas), "--host", "127.0.0.1", "--port", port]
    words += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    words += [
        "--balance-abs-threshold",
        8,
        "--health-check-interval-secs",
        1,
        "--cb-timeout-duration-secs",
        1,
    ]
    router = Endpoint(f"127.0.0.1:{port}", KEY)

    def is_ready():
        assert process.poll() is None
        with suppress(OSError):
            return router.status("/health") == 200

    with subprocess.Popen([str(word) for word in words]) as process:
        try:
            wait_until(is_ready)
            yield router
        finally:
            process.kill()


def test_a_prefix_goes_back_to_the_replica_that_has_it(router, replicas):
    # With an odd number of topics, taking turns would send each to both replicas.
    topics = range(7)
    with ThreadPoolExecutor(len(topics)) as pool:
        list(
            pool.map(lambda topic: router.call(CHAT, chat(topic, 0, max_tokens=200, ignore_eos=True)), topics)
        )
    assert all(replica.metric("prompt_tokens_total") for replica in replicas)
    for question in range(1, 4):
        for topic in topics:
            usage = router.call(CHAT, chat(topic, question))["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] > usage["prompt_tokens"] * 0.8


def test_the_router_passes_on_streams_fields_and_refusals(router, replicas):
    request = chat(0, 0, max_tokens=30, top_k=5, min_p=0.1, regex="[a-f]{20}")
    direct = text(replicas[0].call(CHAT, request))
    pieces = [event["choices"][0]["delta"]["content"] or "" for event in router.events(CHAT, request)]
    assert text(router.call(CHAT, request)) == "".join(pieces) == direct
    assert router.status(CHAT, request | {"regex": "("}) == 400
    assert Endpoint(router.address, "wrong").status(CHAT, request) == 401
    others = {
        "/v1/completions": {"prompt": "Hi"},
        "/v1/embeddings": {"input": "Hi"},
        "/v1/responses": {"input": "Hi", "max_output_tokens": 4},
        "/v1/messages": chat(0, 0),
        "/api/chat": chat(0, 0, stream=False, options={"num_predict": 4}),
    }
    statuses = {path: router.status(path, body | {"model": "model"}) for path, body in others.items()}
    assert statuses == dict.fromkeys(others, 200)


def test_a_replica_killed_under_load_loses_no_request_and_can_come_back(router, replicas):
    requests = [chat(number % 9, number, max_tokens=60, ignore_eos=True) for number in range(120)]
    doomed = replicas[0]
    with ThreadPoolExecutor(16) as pool:
        replies = [pool.submit(router.call, CHAT, request) for request in requests]
        wait_until(lambda: any(reply.done() for reply in replies) and doomed.metric(GAUGES[0]) >= 2)
        doomed.process.kill()
        assert not all(reply.done() for reply in replies)
    with Server(*FLAGS, key=KEY) as alone:
        assert [text(reply.result()) for reply in replies] == [
            text(alone.call(CHAT, body)) for body in requests
        ]

    with Server(*FLAGS, "--port", doomed.address.partition(":")[2], key=KEY) as reborn:

        def is_used():
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(lambda request: router.call(CHAT, request), requests[:32]))
            return reborn.metric("generated_tokens_total")

        wait_until(is_used)


def test_the_gauges_show_the_load():
    endless = {"prompt": "Go", "ignore_eos": True, "stream": True}
    with Server(twin("llama"), "-t", 1, "-np", 1, "-c", 256, "--context-shift") as server:
        with closing(server.send("/completion", endless)), closing(server.send("/completion", endless)):
            wait_until(lambda: [server.metric(name) for name in GAUGES[:2]] == [1, 1])
            assert 0 < server.metric(GAUGES[2]) <= 1
        wait_until(lambda: [server.metric(name) for name in GAUGES] == [0, 0, 0])
