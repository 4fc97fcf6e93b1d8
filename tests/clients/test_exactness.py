"""A reply's log-probabilities are the same bits whatever else the server does or has done."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, expected, twin

TOKENS = expected("llama")["tokens"] * 2


def scores(server, prompt):
    request = {"prompt": prompt, "n_predict": 12, "n_probs": 3, "seed": 1, "ignore_eos": True}
    reply = server.call("/completion", request)
    return reply["completion_probabilities"], reply["tokens_cached"]


@pytest.mark.parametrize("model", ["llama", "gemma3", "qwen35"], ids=["full", "windowed", "recurrent"])
def test_cache_and_company_change_nothing(model):
    edited = [*TOKENS[:70], 9, *TOKENS[71:]]
    prompts = [TOKENS, TOKENS, TOKENS[:90], "", edited, [*TOKENS[:20], 7, 8], TOKENS[3:], TOKENS[5:50]]
    keys = [f"key{index}" for index in range(len(prompts) + 2)]
    with Server(twin(model), "--api-key", ",".join(keys)) as server:
        # Each key has a cache of its own, so the first request that bears one is a cold run.
        def bear_a_new_key():
            server.headers = {"x-api-key": keys.pop()}

        cold = []
        for prompt in prompts:
            bear_a_new_key()
            reply, cached = scores(server, prompt)
            assert cached == 0
            cold.append(reply)

        bear_a_new_key()
        warm, cached = zip(*(scores(server, prompt) for prompt in prompts), strict=True)
        assert list(warm) == cold
        assert cached[1] > 100

        bear_a_new_key()
        with ThreadPoolExecutor(len(prompts)) as clients:
            assert list(clients.map(lambda prompt: scores(server, prompt)[0], prompts)) == cold
