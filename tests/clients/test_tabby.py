"""The commands and requests with which Tabby uses llama-server."""

import pytest
from harness import CHASKI, HI, Server, expected, twin

TEMPLATE = "{% for m in messages %}{{ m.role }} says {{ m.content }}\n{% endfor %}"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    link = tmp_path_factory.mktemp("tabby") / "llama-server-x86_64"
    link.symlink_to(CHASKI)

    def start(model, *flags):
        usual = ["-m", twin(model), "--cont-batching", "-np", 2, "--ctx-size", 512]
        return Server(*usual, *flags, command=[link])

    return start


def test_completion_and_chat(start):
    with start("llama", "-t", 1, "-ngl", 9999, "--chat-template", TEMPLATE, "-fa") as server:
        request = {"prompt": "def fib(n):", "n_predict": 8, "temperature": 0.1, "seed": 2**63 + 5}
        request |= {"penalty_last_n": 0, "presence_penalty": 0.0}
        events = server.events("/completion", request)
        assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]
        assert "".join(event["content"] for event in events) == server.call("/completion", request)["content"]

        chunks = server.events("/chat/completions", {"model": "local", "messages": HI, "max_tokens": 2})
        assert chunks[-1]["choices"][0]["finish_reason"] in ["length", "stop"]
        assert server.call("/apply-template", {"messages": HI})["prompt"] == "user says Hi\n"
        props = server.call("/props")
        assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (2, 512)


def test_an_embedding_longer_than_a_batch(start):
    oracle = expected("bert")
    with start("bert", "--embedding", "--ubatch-size", 16) as server:
        content = {"content": oracle["text"]}
        assert server.call("/tokenize", content) == {"tokens": oracle["tokens"][1:-1]}
        [reply] = server.call("/embeddings", content)
        assert reply["embedding"] == [pytest.approx(oracle["embedding"], abs=0.01)]
