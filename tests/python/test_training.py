import itertools
import json
import os
import subprocess

import chaski
import pytest
from support import twin

RECORDS = [{"prompt": f"{index}?", "completion": "the sea"} for index in range(20)]
MODEL = twin("qwen35")


def test_an_adapter_learns_and_is_the_one_that_the_command_writes(tmp_path):
    history = chaski.Trainer(MODEL, RECORDS, steps=60, learning_rate=0.01, threads=1).run(tmp_path / "a.gguf")
    assert [measure.step for measure in history if not measure.held_out] == list(range(1, 61))
    assert (history[0].step, history[-1].held_out, history[-1].accuracy) == (0, True, 1)
    assert chaski.Model(MODEL, lora=tmp_path / "a.gguf").chat("42?", temperature=0).text == "the sea"

    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    flags = ["--data", "data.jsonl", "-o", "b.gguf", "--steps", "60", "--lr", "0.01", "-t", "1"]
    subprocess.run([os.environ["CHASKI"], "finetune", MODEL, *flags], cwd=tmp_path, check=True)
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


def test_a_run_goes_on_from_its_checkpoint_to_the_same_bits(tmp_path):
    def trainer():
        return chaski.Trainer(MODEL, RECORDS, eval_data=RECORDS[:2], full=True, steps=4, threads=1)

    first, second = trainer(), trainer()
    begun = list(itertools.islice(first, 3))
    first.save_checkpoint(tmp_path / "checkpoint")
    second.resume(tmp_path / "checkpoint")
    assert (second.history, second.total_steps) == (begun, 4)
    assert first.run(tmp_path / "a.gguf", type="F32") == second.run(tmp_path / "b.gguf", type="F32")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    assert chaski.inspect(tmp_path / "a.gguf").architecture == "qwen35"
    assert first.curve().startswith("<svg")


def test_what_cannot_end_well_is_refused_before_any_step(tmp_path):
    data, old = tmp_path / "data.txt", tmp_path / "old.gguf"
    data.write_text("The runner left Cusco.")
    old.write_text("mine")
    trainer = chaski.Trainer(MODEL, data, threads=1)
    for output, options, error in [
        (old, {}, FileExistsError),
        (data, {"overwrite": True}, chaski.InvalidRequestError),
        (tmp_path / "no/a.gguf", {}, chaski.FileError),
        (tmp_path / "a.gguf", {"type": "Q8_0"}, chaski.InvalidRequestError),
    ]:
        with pytest.raises(error):
            trainer.run(output, **options)
    assert (trainer.history, old.read_text()) == ([], "mine")
    with pytest.raises(chaski.InvalidRequestError, match="line 2"):
        chaski.Trainer(MODEL, [RECORDS[0], {"txt": "a"}])
    with pytest.raises(chaski.InvalidRequestError, match="optimizer"):
        chaski.Trainer(MODEL, RECORDS, optimizer="lion")
    with pytest.raises(chaski.UnsupportedError, match="CPU"):
        chaski.Trainer(MODEL, RECORDS, device=0)
