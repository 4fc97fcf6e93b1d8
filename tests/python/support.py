"""Twins, what transformers made of them, and the examples in the docs."""

import json
import re
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
TWINS = ROOT / "tests/twins"
ADAPTERS = ROOT / "tests/adapters"
# Against transformers, with keys and values rounded to f16.
TOLERANCE = 0.02


def twin(name):
    return TWINS / name / "model.gguf"


def expected(folder):
    return json.loads((TWINS / folder / "expected.json").read_text())


def assert_likeliest(logits, oracle):
    logprobs = logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)
    assert len(logprobs) == len(oracle["likeliest"])
    for row, likeliest in zip(logprobs, oracle["likeliest"], strict=True):
        tokens, values = zip(*likeliest, strict=True)
        np.testing.assert_allclose(row[list(tokens)], values, atol=TOLERANCE)


def wait_until(condition):
    """The deadline only keeps a failure from hanging."""
    for _ in range(30_000):
        if value := condition():
            return value
        time.sleep(0.01)
    raise TimeoutError


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
