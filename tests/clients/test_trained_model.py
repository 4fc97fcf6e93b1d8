"""SmolLM2-135M, whose template knows no tools. It is downloaded once, into the hub's cache."""

import json
import subprocess

import openai
import pydantic
import pytest
from harness import CHASKI, Server


class Answer(pydantic.BaseModel):
    why: str = pydantic.Field(max_length=30)
    answer: bool


@pytest.fixture(scope="module")
def client():
    path = subprocess.check_output([CHASKI, "pull", "HuggingFaceTB/SmolLM2-135M-Instruct"], text=True)
    with Server(path.strip(), "--temp", 0, "-n", 150) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def asking(question):
    return {"model": "any", "messages": [{"role": "user", "content": question}]}


def test_it_answers(client):
    reply = client.chat.completions.create(**asking("What is the capital of France?"), max_tokens=10)
    assert "Paris" in reply.choices[0].message.content


def test_a_schema_is_filled_in_order(client):
    message = (
        client.chat.completions.parse(**asking("Is Lima in Peru?"), response_format=Answer).choices[0].message
    )
    assert isinstance(message.parsed, Answer)
    assert list(json.loads(message.content)) == ["why", "answer"]


def test_a_required_call_is_made(client):
    request = asking("Is Lima in Peru?") | {"tools": [openai.pydantic_function_tool(Answer)]}
    reply = client.chat.completions.parse(**request, tool_choice="required", parallel_tool_calls=False)
    [call] = reply.choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Answer)


def test_json_mode_ends_despite_a_bias_towards_newlines(client):
    request = asking('Repeat this JSON: {"a": 1}') | {"response_format": {"type": "json_object"}}
    choice = client.chat.completions.create(**request, logit_bias={"\n": 100}).choices[0]
    assert choice.finish_reason == "stop"
    assert isinstance(json.loads(choice.message.content), dict)
