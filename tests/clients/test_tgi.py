import re

import pytest
import text_generation
from harness import Server, expected, twin
from text_generation.errors import ValidationError
from text_generation.types import Grammar

ORACLE = expected("llama")


@pytest.fixture(scope="module")
def server():
    with Server(twin("llama"), "-t", 1) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return text_generation.Client(server.url, timeout=300)


def test_details_are_those_of_transformers(client):
    details = client.generate(
        ORACLE["text"], max_new_tokens=1, decoder_input_details=True, top_n_tokens=2
    ).details
    assert [token.id for token in details.prefill] == ORACLE["tokens"]
    (best, logprob), (second, _), *_ = ORACLE["likeliest"][-1]
    assert (details.tokens[0].id, details.tokens[0].logprob) == (best, pytest.approx(logprob, abs=0.05))
    assert [token.id for token in details.top_tokens[0]] == [best, second]
    assert (details.finish_reason, details.generated_tokens) == ("length", 1)


def test_a_stream_equals_the_whole(client, server):
    parameters = {"do_sample": True, "seed": 5, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.2}
    parameters |= {"frequency_penalty": 0.5, "max_new_tokens": 12}
    whole = client.generate("The", **parameters)
    events = list(client.generate_stream("The", **parameters))
    assert [event.token for event in events] == whole.details.tokens
    assert (events[-1].generated_text, events[-1].details.seed) == (whole.generated_text, 5)
    body = {"inputs": "The", "parameters": parameters}
    assert server.call("/generate", body) == {"generated_text": whole.generated_text}
    assert server.events("/generate_stream", body)[-1]["generated_text"] == whole.generated_text


def test_best_of_returns_the_likeliest(client):
    details = client.generate("The", do_sample=True, best_of=3, max_new_tokens=4).details
    means = [
        sum(token.logprob for token in reply.tokens) / len(reply.tokens)
        for reply in [details, *details.best_of_sequences]
    ]
    assert len(means) == 3 and means[0] == pytest.approx(max(means))


def test_a_grammar_and_a_refusal(client):
    reply = client.generate("The", grammar=Grammar(type="regex", value="[0-9]{3}-[a-c]"))
    assert re.fullmatch("[0-9]{3}-[a-c]", reply.generated_text)
    with pytest.raises(ValidationError, match="3000 tokens > 2048"):
        client.generate("7" * 3000)


def test_tokenize_and_info(server):
    spans = server.call("/tokenize", {"inputs": ORACLE["text"]})
    assert [span["id"] for span in spans] == ORACLE["tokens"]
    assert "".join(span["text"] for span in spans) == ORACLE["text"]
    assert server.call("/info")["max_total_tokens"] == 2048
