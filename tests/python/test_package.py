"""Loading, the command, the types and the docs."""

import json
import re
import signal
import subprocess
import sys

import chaski
import pytest
from chaski import options
from support import TWINS, examples, expected, twin

GPU_OPTIONS = "device gpu_layers tensor_split cpu_experts gpu_memory cooperative_matrices"


def python(*arguments, **settings):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=False, capture_output=True, text=True, **settings
    )


def test_a_model_is_described_as_its_config_says():
    config = json.loads((TWINS / "llama/hf/config.json").read_text())
    info = chaski.inspect(twin("llama"))
    names = ["max_position_embeddings", "num_hidden_layers", "hidden_size", "vocab_size"]
    facts = [info.trained_context, info.layers, info.embedding_width, info.logit_width]
    assert facts == [config[name] for name in names]
    assert (info.generates, info.ranks, info.metadata["general.architecture"]) == (True, False, "llama")
    cell_bytes = 2 * 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
    assert info.memory(2048) - info.memory(1024) == 1024 * cell_bytes
    assert chaski.Model(TWINS / "llama/hf", context=99).context_length == 99


def test_a_model_that_cannot_load_says_why(tmp_path):
    with pytest.raises(FileNotFoundError, match="none.gguf does not exist"):
        chaski.Model(tmp_path / "none.gguf")
    (tmp_path / "cut.gguf").write_bytes(twin("llama").read_bytes()[:999])
    with pytest.raises(chaski.ModelError, match="cut.gguf"):
        chaski.Model(tmp_path / "cut.gguf")
    with pytest.raises(MemoryError):
        chaski.Model(twin("llama"), memory=1000)


def test_the_librarys_warnings_go_to_logging(caplog):
    chaski.Model(twin("llama"), context=4096)
    assert [(record.name, record.levelname) for record in caplog.records] == [("chaski", "WARNING")]
    assert caplog.messages[0].startswith("the model was trained on 2048 tokens")


@pytest.mark.parametrize(
    ("kind", "call", "set_apart"),
    [
        (
            options.OpenOptions,
            lambda _, **given: chaski.inspect(twin("llama"), **given),
            "copy_per_node head",
        ),
        (options.ModelOptions, lambda _, **given: chaski.Model(twin("llama"), **given), "queue"),
        (options.GenerateOptions, lambda model, **given: model.generate("a", **given), "n json_schema"),
        (options.ChatOptions, lambda model, **given: model.chat("a", **given), "n json_schema"),
        (options.EmbedOptions, lambda model, **given: model.embed("a", **given), "per_token"),
        (options.ContextOptions, lambda model, **given: model.context(**given), ""),
        (
            options.TrainOptions,
            lambda _, **given: chaski.Trainer("a", [], **given),
            f"copy_per_node head eval_data {GPU_OPTIONS}",
        ),
    ],
)
def test_the_typed_options_are_those_that_the_library_reads(llama, kind, call, set_apart):
    with pytest.raises(chaski.InvalidRequestError) as refusal:
        call(llama, wool=1)
    known = set(str(refusal.value).split("there are ")[1].split(", "))
    assert known - set(set_apart.split()) == set(kind.__annotations__) - {"adapters"}


def test_the_command_runs_and_gives_its_exit_status():
    oracle = expected("llama")
    done = python("-m", "chaski", "tokenize", twin("llama"), input=oracle["text"])
    assert (done.returncode, list(map(int, re.findall(r"\d+", done.stdout)))) == (0, oracle["tokens"])
    assert python("-m", "chaski", "--version").stdout == f"chaski {chaski.__version__}\n"
    assert python("-m", "chaski", "inspect", "./none.gguf").returncode == 1
    assert python("-m", "chaski", "--wool").returncode == 2


def test_ctrl_c_ends_the_command(endless_file):
    command = [sys.executable, "-m", "chaski", "run", endless_file, "-p", "Go", "-t", "1", "--context-shift"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        assert child.stdout.read(3) == b"and"
        child.send_signal(signal.SIGINT)
        child.communicate(timeout=300)
    assert child.returncode == -signal.SIGINT


def test_the_stubs_match_the_module_and_the_examples_pass_mypy(tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples("docs/python.md")))
    (tmp_path / "inferred.py").write_text(
        "import chaski, pydantic, typing_extensions\n"
        "class Leg(pydantic.BaseModel): ...\n"
        "typing_extensions.assert_type(chaski.Model('a').chat_batch([], schema=Leg)[0].parsed, Leg)\n"
    )
    for command in [["mypy.stubtest", "chaski._native"], ["mypy", "--strict", "example.py", "inferred.py"]]:
        done = python("-m", *command, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_examples_in_the_docs_run(tmp_path):
    script = "\n".join(examples("docs/python.md"))
    done = python("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    promised = re.findall(r"print\(.*\)  # (.*)", script)
    assert len(promised) > 3
    for line in promised:
        assert line in done.stdout.splitlines()
    assert examples("crates/python/README.md")[0] in script
