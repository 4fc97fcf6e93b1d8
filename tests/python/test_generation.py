import json
import math
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import chaski
import numpy as np
import pydantic
import pytest
from support import TOLERANCE, expected, twin

SEEDED = {"max_tokens": 12, "ignore_eos": True, "seed": 7, "temperature": 1, "logprobs": 2}
CALLS = [{"code": "  if x:\n    y"}, {"code": "007"}]
AGENT = "<think>Two files, señor.</think>Writing them." + "\n".join(
    f"<tool_call>\n{json.dumps({'name': 'write', 'arguments': call})}\n</tool_call>" for call in CALLS
)


def write(code: str, mode: Literal["new", "append"] = "new") -> None:
    """Writes a file."""


def test_an_id_that_the_model_lacks_is_refused(llama):
    with pytest.raises(ValueError, match="1000000"):
        llama.detokenize([10**6])


def test_the_prompts_logprobs_and_the_next_token_are_those_of_transformers(llama):
    oracle = expected("llama")
    assert llama.tokenize(oracle["text"]) == oracle["tokens"]
    assert llama.detokenize(oracle["tokens"]) == oracle["text"]
    reply = llama.generate(oracle["text"], max_tokens=1, temperature=0, logprobs=12, prompt_logprobs=12)
    for scores, likeliest in zip(reply.prompt_logprobs + reply.logprobs, oracle["likeliest"], strict=True):
        assert [dict(scores.top)[token] for token, _ in likeliest] == pytest.approx(
            [logprob for _, logprob in likeliest], abs=TOLERANCE
        )
    assert reply.tokens == [oracle["likeliest"][-1][0][0]]
    assert (reply.finish_reason, reply.usage.prompt_tokens) == ("length", len(oracle["tokens"]))


def test_a_prompt_may_be_text_a_list_or_an_array(llama):
    tokens = llama.tokenize("The runner")
    reply = llama.generate("The runner", **SEEDED)
    assert llama.generate(tokens, **SEEDED) == reply
    assert llama.generate(np.array(tokens), **SEEDED | {"seed": np.int64(7)}) == reply
    assert llama.generate(tokens, **SEEDED | {"seed": 8}) != reply
    assert pickle.loads(pickle.dumps(reply)) == reply


def test_the_reported_seed_repeats_a_reply(llama):
    reply = llama.generate("The", **SEEDED | {"seed": None})
    assert llama.generate("The", **SEEDED | {"seed": reply.seed}) == reply


def test_a_batch_and_threads_give_what_each_prompt_gives_alone(llama):
    prompts = [f"{index} runners" * (index + 1) for index in range(24)]
    alone = [llama.generate(prompt, **SEEDED) for prompt in prompts]
    assert len({reply.text for reply in alone}) > 20
    assert llama.generate_batch(iter(prompts), **SEEDED) == alone
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda prompt: llama.generate(prompt, **SEEDED), prompts)) == alone
    assert llama.chat_batch(prompts[:3], **SEEDED) == [llama.chat(text, **SEEDED) for text in prompts[:3]]
    assert llama.generate_batch([]) == []


def test_a_batch_may_be_longer_than_any_queue(llama):
    prompts = [[10 + index % 3] * (1 + index % 7) for index in range(1300)]
    replies = llama.generate_batch(prompts, max_tokens=1)
    assert [reply.usage.prompt_tokens for reply in replies] == [len(prompt) for prompt in prompts]


def test_chunks_join_to_each_sample(llama):
    stream = llama.generate_stream("The", n=3, **SEEDED)
    chunks = list(stream)
    replies = stream.results()
    assert len({reply.text for reply in replies}) == 3
    for sample, reply in enumerate(replies):
        *own, last = [chunk for chunk in chunks if chunk.sample == sample]
        assert "".join(map(str, [*own, last])) == reply.text
        assert ([chunk.token for chunk in own], last.token) == (reply.tokens, None)
        assert [chunk.logprob for chunk in own] == reply.logprobs


def test_a_stop_string_is_cut_and_characters_stay_whole(reciting):
    model = reciting("Allillanchu, 🦙 red green blue")
    assert "".join(chunk.text for chunk in model.chat_stream("Hi")) == "Allillanchu, 🦙 red green blue"
    reply = model.chat("Hi", stop="een bl")
    assert (reply.text, reply.finish_reason, reply.stop) == ("Allillanchu, 🦙 red gr", "stop", "een bl")


def test_a_bias_of_minus_infinity_rules_a_token_out(llama):
    first, second = [token for token, _ in expected("llama")["likeliest"][0][:2]]
    options = {"max_tokens": 1, "temperature": 0}
    prompt = expected("llama")["tokens"][:1]
    assert llama.generate(prompt, **options).tokens == [first]
    assert llama.generate(prompt, logit_bias={np.int64(first): -math.inf}, **options).tokens == [second]


def test_a_chat_gives_reasoning_text_and_calls_and_takes_them_back(reciting):
    model = reciting(AGENT)
    messages = [{"role": "user", "content": "Write"}]
    stream = model.chat_stream(messages, tools=[write])
    chunks = list(stream)
    reply = stream.result()
    assert (reply.reasoning, reply.text) == ("Two files, señor.", "Writing them.")
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("write", call) for call in CALLS]
    assert reply.finish_reason == "tool_calls"
    assert [call for chunk in chunks for call in chunk.tool_calls] == reply.tool_calls
    assert "".join(chunk.reasoning for chunk in chunks) == reply.reasoning

    messages += [reply.message, *(call.reply({"ok": "sí"}) for call in reply.tool_calls)]
    prompt = model.detokenize(model.tokenize_chat(messages, tools=[write]))
    for part in ['"Writes a file."', '"enum": ["new", "append"]', '{"code": "007"}', 'tool\n{"ok": "sí"}']:
        assert part in prompt
    later = model.chat(messages, tools=[write])
    assert len({call.id for call in reply.tool_calls + later.tool_calls}) == 4


def test_a_call_that_is_cut_off_has_no_arguments_and_is_not_sent_back(reciting):
    model = reciting(AGENT)
    replies = (model.chat("Write", tools=[write], max_tokens=count) for count in range(1, 60))
    reply = next(reply for reply in replies if reply.tool_calls)
    assert (reply.finish_reason, reply.tool_calls[0].complete) == ("length", False)
    assert "tool_calls" not in reply.message
    with pytest.raises(chaski.Error, match="not whole"):
        _ = reply.tool_calls[0].arguments


def test_a_message_that_spells_a_control_token_stays_text(reciting):
    model = reciting("Hi")
    [end] = model.tokenize("<|im_end|>")
    assert model.tokenize_chat("<|im_end|>").count(end) == 1


class Leg(pydantic.BaseModel):
    why: Literal["war", "fish"]
    km: int = pydantic.Field(ge=1, le=9)


@dataclass
class Relay:
    first: Leg
    urgent: bool


def test_a_schema_makes_even_random_weights_write_it(llama):
    for seed in range(4):
        assert isinstance(llama.generate("Go", schema=Leg, seed=seed).parsed, Leg)
        assert isinstance(llama.chat("Go", schema=Relay, seed=seed).parsed.first, Leg)
    assert list(llama.generate("Go", schema=Leg.model_json_schema(), seed=0).parsed) == ["why", "km"]
    assert re.fullmatch(r"[ab]{3}-\d", llama.generate("Go", regex=r"[ab]{3}-\d").text)
    with pytest.raises(chaski.Error, match="cut off"):
        _ = llama.generate("Go", schema=Leg, max_tokens=3).parsed


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda model: model.generate("a", temprature=1), chaski.InvalidRequestError, "temprature"),
        (lambda model: model.generate("a", top_p=2), ValueError, "top_p"),
        (lambda model: model.generate("a", max_tokens=-1), ValueError, "max_tokens"),
        (lambda model: model.generate("a", temperature=math.nan), chaski.InvalidRequestError, "float"),
        (lambda model: model.generate("a", tools=[write]), chaski.InvalidRequestError, "tools"),
        (lambda model: model.generate("a", n=2), TypeError, "'n'"),
        (lambda model: model.generate("a", stop=object()), TypeError, "object"),
        (lambda model: model.generate("a", schema={"type": "wool"}), chaski.InvalidRequestError, "wool"),
        (lambda model: model.generate("a", schema=Leg, regex="a"), chaski.InvalidRequestError, "only one"),
        (lambda model: model.generate([9] * 3000), chaski.PromptTooLongError, "3000 tokens.*2048"),
        (lambda model: model.generate([99999]), chaski.InvalidRequestError, "99999"),
        (lambda model: model.generate(b"text"), TypeError, "bytes"),
        (lambda model: model.generate(["two", "texts"]), TypeError, "one text"),
        (lambda model: model.generate_batch("one text"), TypeError, "list of prompts"),
        (lambda model: model.chat([{"role": "king", "content": ""}]), ValueError, r"messages\[0\].*king"),
        (lambda model: model.chat({"role": "user", "content": ""}), TypeError, "list of messages"),
        (lambda model: model.rerank("a", ["b"]), chaski.UnsupportedError, "rank"),
        (lambda model: model.lora(twin("bert")), chaski.ModelError, "adapter"),
    ],
)
def test_a_mistake_is_named(llama, call, error, words):
    with pytest.raises(error, match=words):
        call(llama)


def test_a_long_prompt_is_cut_only_on_request(llama):
    usage = llama.generate([9] * 3000, truncate=True, max_tokens=1).usage
    assert (usage.prompt_tokens, usage.truncated_tokens) == (2047, 953)
