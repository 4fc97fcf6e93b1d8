"""Outside programs that users point at the server: a fuzzer, an evaluator, a load tester and an agent."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import reciter
from harness import AGENT, CALLS, HI, REMARK, Server, twin
from huggingface_hub import snapshot_download

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {
    "Peru": "Lima",
    "Bolivia": "Sucre",
    "Ecuador": "Quito",
    "Chile": "Santiago",
    "France": "Paris",
    "Australia": "Canberra",
    "Canada": "Ottawa",
    "Turkey": "Ankara",
    "Iceland": "Reykjavík",
    "Nigeria": "Abuja",
    "Bhutan": "Thimphu",
    "Belize": "Belmopan",
}
TASKS = {
    "choice": {"output_type": "multiple_choice", "doc_to_choice": "cities", "doc_to_target": "answer"},
    "written": {
        "output_type": "generate_until",
        "doc_to_target": " {{capital}}",
        "generation_kwargs": {"until": [".", ",", "\n"], "max_gen_toks": 6, "do_sample": False},
    },
    "perplexity": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "The capital of {{country}} is {{capital}}.",
    },
}


def run(folder, program, *words):
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder)}
    command = [str(word) for word in (Path(sys.executable).with_name(program), *words)]
    subprocess.run(command, cwd=folder, env=os.environ | offline, check=True)


@pytest.fixture(scope="module")
def trained():
    return snapshot_download(TRAINED, allow_patterns=["*.json", "*.txt", "model.safetensors"])


@pytest.mark.parametrize("model", ["llama", "bert-reranker"])
def test_schemathesis_finds_no_server_error_or_undescribed_reply(model, tmp_path):
    with Server(twin(model), "-t", 1, "-c", 128, "--chat-template", "chatml") as server:
        checks = ["--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"]
        effort = ["--phases", "fuzzing", "--max-examples", os.environ.get("EXAMPLES", "25"), "--seed", 1]
        lenient = ["--suppress-health-check", "all", "--request-timeout", 600]
        run(tmp_path, "schemathesis", "run", f"{server.url}/openapi.json", *checks, *effort, *lenient)
        assert server.call("/health") == {"status": "ok"}


def evaluate(folder, kind, arguments):
    """Each task's scores, and the model's answer to each of its requests."""
    flags = ["--tasks", ",".join(TASKS), "--include_path", folder, "--output_path", folder / kind]
    run(
        folder,
        "lm_eval",
        "--model",
        kind,
        "--model_args",
        arguments,
        "--device",
        "cpu",
        "--log_samples",
        *flags,
    )

    def read(pattern):
        return next((folder / kind).rglob(pattern)).read_text()

    answers = {
        task: [json.loads(line)["filtered_resps"] for line in read(f"samples_{task}_*").splitlines()]
        for task in TASKS
    }
    return json.loads(read("results_*"))["results"], answers


def test_lm_evaluation_harness_scores_as_transformers_does(trained, tmp_path):
    with (tmp_path / "capitals.jsonl").open("w") as file:
        for index, (country, capital) in enumerate(CAPITALS.items()):
            cities = [*CAPITALS.values()][index // 3 * 3 :][:3]
            line = {"country": country, "capital": capital, "cities": cities, "answer": index % 3}
            print(json.dumps(line), file=file)
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": "capitals.jsonl"},
        "test_split": "train",
    }
    common["doc_to_text"] = "The capital of {{country}} is"
    for name, task in TASKS.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(common | task | {"task": name}))

    # Both sides compute in f32: with BF16 weights, some processors round the activations too.
    with Server(trained, "--quant", "F32", "-t", 1) as server:
        arguments = f"model={trained},base_url={server.url}/v1/completions,num_concurrent=4"
        scores, answers = evaluate(tmp_path, "local-completions", arguments)
    expected_scores, expected = evaluate(tmp_path, "hf", f"pretrained={trained},dtype=float32")

    def likelihoods(answers):
        return [float(value) for choices in answers["choice"] for value, _ in choices]

    assert likelihoods(answers) == pytest.approx(likelihoods(expected), abs=0.02)
    assert answers["written"] == expected["written"]
    for task in TASKS:
        numbers = {name: value for name, value in expected_scores[task].items() if isinstance(value, float)}
        assert numbers and {name: scores[task][name] for name in numbers} == pytest.approx(numbers, rel=1e-3)


def test_guidellm_completes_its_requests(trained, tmp_path):
    with Server(trained, "--quant", "Q8_0", "-t", 1) as server:
        settings = {
            "--backend": f"kind=openai_http,target={server.url}",
            "--profile": "kind=concurrent,streams=4",
            "--constraint": "kind=max_requests,count=12",
            "--tokenizer": f"kind=huggingface_auto,model={trained}",
            "--data": "kind=synthetic_text,prompt_tokens=32,output_tokens=16",
            "--output": "kind=json,path=benchmarks.json",
        }
        run(tmp_path, "guidellm", "run", *(word for pair in settings.items() for word in pair))
    requests = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"][0]["requests"]
    assert not requests["errored"]
    assert [request["output_tokens"] for request in requests["successful"]] == [16] * 12


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "ollama"])
def test_a_langchain_agent_runs_its_tools_and_sends_back_their_results(protocol, tmp_path):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelCallLimitMiddleware
    from langchain.chat_models import init_chat_model

    written = []

    def write(code: str) -> str:
        """Writes a file."""
        written.append({"code": code})
        return "written " * 50

    reciter.write(tmp_path / "agent.gguf", AGENT)
    with Server(tmp_path / "agent.gguf", "-t", 1) as server:
        openai = {"model_provider": "openai", "base_url": f"{server.url}/v1", "api_key": "unused"}
        settings = {
            "chat": openai,
            "responses": openai | {"use_responses_api": True},
            "anthropic": {"model_provider": "anthropic", "base_url": server.url, "api_key": "unused"},
            "ollama": {"model_provider": "ollama", "base_url": server.url},
        }
        # The reciter calls its tools whatever it is told, so the loop is ended from outside.
        two_rounds = ModelCallLimitMiddleware(run_limit=2)
        agent = create_agent(init_chat_model("agent", **settings[protocol]), [write], middleware=[two_rounds])
        messages = agent.invoke({"messages": HI})["messages"]
    assert sorted(written, key=str) == sorted(CALLS * 2, key=str)
    first, second = (message for message in messages if getattr(message, "tool_calls", None))
    assert first.text.strip() == second.text.strip() == REMARK
    assert second.usage_metadata["input_tokens"] > first.usage_metadata["input_tokens"] + 800
