import os
import runpy
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import chaski
import chaski.ray
import numpy as np
import pyarrow as pa
import pytest
import ray
from support import examples, expected, twin, wait_until

LLAMA, BERT = str(twin("llama")), str(twin("bert"))
SAMPLED = {"max_tokens": 24, "ignore_eos": True, "temperature": 1, "seed": 5}


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def test_rows_equal_those_of_one_process_although_a_node_is_killed_midway(cluster, tmp_path):
    prompts = [f"Runner {index} left Cusco" for index in range(320)]
    alone = chaski.Model(LLAMA).generate_batch(prompts, **SAMPLED)
    doomed = cluster.add_node(num_cpus=2)
    doomed_id, stalled = doomed.node_id, tmp_path / "stalled"

    class Stalling(chaski.ray.Generate):
        """On the doomed node it stops in its second batch, so that the kill is sure to lose work."""

        batches = 0

        def run(self, inputs):
            rows = super().run(inputs)
            self.batches += 1
            if ray.get_runtime_context().get_node_id() == doomed_id:
                if self.batches == 2:
                    stalled.with_suffix(".draft").write_text(str(os.getpid()))
                    stalled.with_suffix(".draft").rename(stalled)
                    signal.pause()
            else:
                while not stalled.exists():
                    time.sleep(0.05)
            return rows

    rows = [{"id": index, "prompt": prompt} for index, prompt in enumerate(prompts)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chaski.ray, "Generate", Stalling)
        spread = {"scheduling_strategy": "SPREAD"}
        dataset = chaski.ray.generate(
            ray.data.from_items(rows, override_num_blocks=20),
            LLAMA,
            actors=2,
            batch_size=8,
            remote_args=spread,
            **SAMPLED,
        )
    with ThreadPoolExecutor() as pool:
        job = pool.submit(dataset.take_all)
        wait_until(lambda: stalled.exists() or job.done())
        assert not job.done(), job.result()
        os.kill(int(stalled.read_text()), signal.SIGKILL)
        cluster.remove_node(doomed, allow_graceful=False)
        results = by_id(job.result())

    assert [row["id"] for row in results] == list(range(len(prompts)))
    assert [row["generated_text"] for row in results] == [reply.text for reply in alone]
    assert {(row["generated_tokens"], row["error"]) for row in results} == {(24, None)}


def test_chats_and_embeddings_chain_and_a_bad_row_spoils_no_other(cluster):
    oracle = expected("bert")
    hello = [{"role": "system", "content": "Run", "name": "inca"}, {"role": "user", "content": "Hi"}]
    rows = [
        {"id": 0, "messages": hello, "text": oracle["text"]},
        {"id": 1, "messages": [{"role": "king", "content": "Hi"}], "text": "sea " * 5000},
        {"id": 2, "messages": None, "text": None},
    ]
    dataset = ray.data.from_arrow(pa.Table.from_pylist(rows))
    dataset = chaski.ray.chat(dataset, LLAMA, actors=1, **SAMPLED).materialize()
    good, bad, null = by_id(chaski.ray.embed(dataset, BERT, actors=1, prefix="bert_").take_all())

    assert good["generated_text"] == chaski.Model(LLAMA).chat(hello, **SAMPLED).text
    np.testing.assert_allclose(good["bert_embedding"], oracle["embedding"], atol=2e-3)
    np.testing.assert_array_equal(
        np.float32(good["bert_embedding"]), chaski.Model(BERT).embed(oracle["text"])
    )
    assert (good["error"], good["bert_error"], good["tool_calls"]) == (None, None, [])
    assert "king" in bad["error"] and "context" in bad["bert_error"]
    assert (bad["generated_text"], bad["bert_embedding"]) == (None, None)
    assert (null["error"], null["bert_error"]) == ("messages is null", "text is null")


def test_a_bad_option_fails_the_job_instead_of_each_row(cluster):
    with pytest.raises(Exception, match="temprature"):
        chaski.ray.generate(ray.data.from_items([{"prompt": "a"}]), LLAMA, temprature=1).take_all()


def test_the_examples_in_the_docs_run(cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text("\n".join(examples("docs/ray.md")))
    runpy.run_path("example.py")
    printed = capsys.readouterr().out
    assert "Lima" in printed and " 384" in printed
