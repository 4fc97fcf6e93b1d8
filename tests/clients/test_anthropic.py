import anthropic
import pytest
from harness import CALLS, GREETING, HI, REMARK, SCHEMA, THOUGHT

AGENT = {
    "model": "agent",
    "messages": HI,
    "tools": [{"name": "write", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
}


@pytest.fixture(scope="module")
def client(server):
    return anthropic.Anthropic(
        base_url=server.url, api_key="unused", max_retries=0, _strict_response_validation=True
    )


def test_text_and_stop_reasons(client):
    def ask(**fields):
        reply = client.messages.create(**{"model": "greeter", "messages": HI, "max_tokens": 99} | fields)
        return reply.content[0].text, reply.stop_reason, reply.stop_sequence

    assert ask(system="Be kind.", metadata={"user_id": "u"}) == (GREETING, "end_turn", None)
    assert ask(max_tokens=2) == ("Allill", "max_tokens", None)
    assert ask(stop_sequences=[", "]) == ("Allillanchu", "stop_sequence", ", ")


def test_thinking_text_and_tool_use_stream_and_go_back(client):
    with client.messages.stream(**AGENT, max_tokens=2000) as stream:
        streamed = stream.get_final_message()
    for reply in [streamed, client.messages.create(**AGENT, max_tokens=2000)]:
        thinking, text, *uses = reply.content
        assert (thinking.thinking, text.text, [use.input for use in uses]) == (THOUGHT, REMARK, CALLS)
        assert reply.stop_reason == "tool_use"
        results = [{"type": "tool_result", "tool_use_id": use.id, "content": "ok"} for use in uses]
        turns = [*HI, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        client.messages.create(**AGENT | {"messages": turns}, max_tokens=2000)


def test_a_budget_ends_the_thinking_of_a_model_that_would_go_on(client):
    tool = {"name": "vote", "input_schema": {"type": "object", "properties": {"yes": {"type": "boolean"}}}}
    forced = {"tools": [tool], "tool_choice": {"type": "tool", "name": "vote"}}
    request = {"model": "endless", "messages": HI, "thinking": {"type": "enabled", "budget_tokens": 4}}
    request |= {"max_tokens": 99, "extra_body": {"chat_template_kwargs": {"start": "<think>"}}}
    for fields, answer in [({}, "text"), (forced, "tool_use")]:
        content = client.messages.create(**request, **fields).content
        assert (content[0].thinking, content[1].type) == ("and on it go", answer)


def test_input_tokens_leave_out_cached_ones(client):
    request = {"model": "greeter", "messages": HI, "system": "You carry knotted cords. " * 10}
    total = client.messages.count_tokens(**request).input_tokens
    client.messages.create(**request, max_tokens=1)
    with client.messages.stream(**request, max_tokens=1) as stream:
        usage = stream.get_final_message().usage
    assert usage.cache_read_input_tokens > 200
    assert usage.input_tokens + usage.cache_read_input_tokens == total


def test_models_and_refusals(client):
    assert "greeter" in [model.id for model in client.models.list()]
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client.messages.create(
            model="llama", max_tokens=1, messages=[{"role": "user", "content": "7" * 3000}]
        )
