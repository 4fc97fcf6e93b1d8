"""Starting, stopping, flags, load, and what an operator can see."""

import json
import signal
import subprocess
from contextlib import closing

import jsonschema
import openapi_spec_validator
import pytest
from harness import CHASKI, GREETING, HI, Server, twin, wait_until

CHAT = "/v1/chat/completions"
STREAM = {"prompt": "Go", "stream": True}


def wait_for_load(server, running, queued):
    wait_until(
        lambda: (server.metric("requests_running"), server.metric("requests_queued")) == (running, queued)
    )


def failure(*flags):
    words = [str(word) for word in (CHASKI, "serve", "--port", 0, *flags)]
    ended = subprocess.run(words, capture_output=True, text=True, timeout=300, check=False)
    assert ended.returncode != 0
    return ended.stderr


def test_a_caller_who_leaves_stops_its_work_queued_in_prefill_or_in_decode(models):
    with Server(models / "endless.gguf", "-np", 1, "-t", 1, "-b", 1) as server:
        with closing(server.send("/completion", STREAM)):
            wait_until(lambda: server.metric("generated_tokens_total"))
            with closing(server.send("/completion", {"prompt": "x" * 500})):
                wait_for_load(server, running=1, queued=1)
            wait_for_load(server, running=1, queued=0)
        wait_for_load(server, running=0, queued=0)
        written = server.metric("generated_tokens_total")
        assert written < 100_000
        assert server.metric("prompt_tokens_total") == len("Go")

        with closing(server.send("/completion", {"prompt": "x" * 100_000})):
            wait_for_load(server, running=1, queued=0)
        wait_for_load(server, running=0, queued=0)
        assert server.metric("generated_tokens_total") == written


def test_a_full_queue_answers_429_and_then_recovers(models):
    with Server(models / "endless.gguf", "-np", 1, "--queue", 1, "-t", 1) as server:
        short = {"prompt": "Go", "n_predict": 1}
        with closing(server.send("/completion", STREAM)), closing(server.send("/completion", STREAM)):
            wait_for_load(server, running=1, queued=1)
            assert server.status("/completion", short) == 429
        wait_until(lambda: server.status("/completion", short) == 200)


def test_a_reader_who_stalls_holds_up_nobody(models):
    large = STREAM | {"n_probs": 100}
    with Server(models / "endless.gguf", "-t", 1) as server, closing(server.send("/completion", large)):
        # At 6 kB an event, this is more than the sockets' buffers hold.
        wait_until(lambda: server.metric("generated_tokens_total") > 1500)
        assert server.call("/completion", {"prompt": "Go", "n_predict": 2})["content"] == "and on"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_open_streams_and_the_process_cleanly(models, stop):
    with Server(models / "endless.gguf", "-t", 1) as server, server.open("/completion", STREAM) as stream:
        stream.readline()
        server.process.send_signal(stop)
        last = stream.read().rpartition(b"data: ")[2]
        assert "shutting down" in json.loads(last)["error"]["message"]
        assert server.process.wait(60) == 0


def test_a_prompt_kept_on_disk_outlasts_a_restart_for_its_own_key(tmp_path):
    request = {"prompt": list(range(3, 303)) * 2, "n_predict": 4, "n_probs": 1, "seed": 1}

    def run(key):
        with Server(twin("llama"), "--disk-cache", tmp_path, "--api-key", key, key=key) as server:
            reply = server.call("/completion", request)
            server.process.terminate()
            assert server.process.wait(60) == 0
            return reply["tokens_cached"] > 500, reply["completion_probabilities"]

    cached, cold = run("one")
    assert not cached
    assert [run("one"), run("two")] == [(True, cold), (False, cold)]


def test_one_request_may_use_the_whole_context_that_all_share():
    with Server(twin("llama"), "--ctx-size", 256, "-np", 4) as server:
        prompts = [[token] * 200 for token in range(10, 14)]
        replies = server.call("/completion", {"prompt": prompts, "ignore_eos": True})
        assert [reply["tokens_predicted"] for reply in replies] == [56] * 4
        assert server.status("/completion", {"prompt": [9] * 257}) == 400


def test_models_load_on_demand_and_the_least_recently_used_goes(models):
    flags = [word for name in ["greeter", "agent", "llama"] for word in ["-m", models / f"{name}.gguf"]]
    with Server(*flags, "--alias", "host", "--models-max", 2) as server:

        def loaded_after(*names):
            for name in names:
                server.call(CHAT, {"model": name, "messages": HI, "max_tokens": 1})
            return {model["name"] for model in server.call("/api/ps")["models"]}

        assert loaded_after() == set()
        assert loaded_after("host", "agent", "host", "llama") == {"host", "llama"}


def test_a_folder_is_served_without_its_broken_files(tmp_path):
    (tmp_path / "good.gguf").symlink_to(twin("llama"))
    (tmp_path / "folder").symlink_to(twin("bert").parent / "hf")
    (tmp_path / "cut.gguf").write_bytes(twin("llama").read_bytes()[:1000])
    with Server("--models", tmp_path) as server:
        assert [model["id"] for model in server.call("/v1/models")["data"]] == ["folder", "good"]
        assert "cut.gguf" in server.log.read_text()


def test_keys_hosts_and_origins_come_from_flags(models, tmp_path):
    keys = tmp_path / "keys.txt"
    keys.write_bytes("\ufeffone\r\n# retired\r\n\r\ntwo\r\n".encode())
    with Server(models / "greeter.gguf", "--api-key-file", keys, env={"CHASKI_API_KEY": "three"}) as server:
        offered = ["one", "two", "three", "# retired", ""]
        statuses = [server.status("/version", headers={"x-api-key": key}) for key in offered]
        assert statuses == [200, 200, 200, 401, 401]
    flags = ["--allow-host", "box.test", "--allow-origin", "https://page.test"]
    with Server(models / "greeter.gguf", *flags) as server:
        for name, allowed in [("Host", "box.test"), ("Origin", "https://page.test")]:
            assert server.status("/version", headers={name: allowed}) == 200
            assert server.status("/version", headers={name: allowed + ".test"}) == 403


def test_flags_set_defaults_and_no_text_is_logged(models):
    flags = ["--temp", 0, "-n", 2, "--jinja", "--metrics", "--api-key", "hushhush"]
    with Server(models / "greeter.gguf", *flags, key="hushhush", env={"CHASKI_LOG": "trace"}) as server:
        body = {"messages": [{"role": "user", "content": "confidential"}]}
        assert server.call(CHAT, body)["choices"][0]["message"]["content"] == "Allill"
        assert server.call(CHAT, body | {"max_tokens": 99})["choices"][0]["message"]["content"] == GREETING
        assert server.status(CHAT, body | {"grammar": "confidential"}) == 400
        log = server.log.read_text()
        assert "prompt of" in log
        assert not any(secret in log for secret in ["confidential", "Allill", "hushhush"])


def test_a_template_that_never_ends_is_stopped(models):
    loops = "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}"
    with Server(models / "greeter.gguf", "--chat-template", loops + "{% endfor %}" * 3) as server:
        assert server.status(CHAT, {"messages": HI}) == 400
        assert server.call("/completion", {"prompt": "Hi"})["content"] == GREETING


def test_a_failure_to_start_names_its_cause(server, tmp_path):
    assert "absent.gguf" in failure(tmp_path / "absent.gguf")
    assert "no model" in failure("--models", tmp_path)
    assert "--allow-keyless" in failure(twin("llama"), "--host", "0.0.0.0")
    assert "in use" in failure(twin("llama"), "--port", server.address.rpartition(":")[2])
    assert "top_p" in failure(twin("llama"), "--top-p", 7)


def test_each_of_several_models_has_its_own_draft(models):
    several = [models / "greeter.gguf", models / "llama.gguf"]
    assert "--draft-for" in failure(*several, "--draft", twin("llama"))
    assert "lama" in failure(*several, "--draft-for", f"lama={twin('llama')}")
    # The twin's vocabulary is not the greeter's, so it can draft only for itself.
    request = {"prompt": "Hi", "n_predict": 30}
    for drafted, other in [("llama", "greeter"), ("greeter", "llama")]:
        with Server(*several, "--draft-for", f"{drafted}={twin('llama')}", "-t", 1) as server:
            assert server.status("/completion", request | {"model": other}) == 200
            assert (server.status("/completion", request | {"model": drafted}) == 200) == (drafted == "llama")


def test_metrics_follow_requests(models):
    with Server(models / "greeter.gguf", "--alias", 'a "quoted" \\ name') as server:
        replies = [server.call("/completion", {"prompt": "x" * 100}) for _ in range(2)]
        assert server.metric("time_to_first_token_seconds_count") == 2
        assert server.metric("prompt_tokens_total") == 200
        assert server.metric("cached_tokens_total") == replies[1]["tokens_cached"] > 0
        wait_until(lambda: server.metric("generated_tokens_total") == 2 * replies[0]["tokens_predicted"])
        assert 0 < server.metric("cache_kept_bytes") <= server.metric("cache_limit_bytes")


def test_the_openapi_document_is_valid_and_describes_real_replies(server):
    document = server.call("/openapi.json")
    openapi_spec_validator.validate(document)
    requests = {
        CHAT: {"model": "agent", "messages": HI, "logprobs": True},
        "/v1/messages": {"model": "agent", "messages": HI},
        "/v1/responses": {"model": "agent", "input": "Hi"},
        "/v1/embeddings": {"model": "bert", "input": "Hi"},
        "/api/chat": {"model": "agent", "messages": HI, "stream": False},
        "/completion": {"model": "greeter", "prompt": "Hi"},
        "/generate": {"model": "greeter", "inputs": "Hi", "parameters": {"details": True}},
    }
    for path, request in requests.items():
        operation = document["paths"][path]["post"]
        pairs = [
            (operation["requestBody"], request),
            (operation["responses"]["200"], server.call(path, request)),
        ]
        for description, value in pairs:
            schema = description["content"]["application/json"]["schema"]
            jsonschema.validate(value, schema | {"components": document["components"]})
