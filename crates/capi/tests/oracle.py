"""Prints, as a C header, what transformers made of the twins that the C tests run."""

import json
import sys
from pathlib import Path
from typing import Any


def recorded(folder: str) -> Any:
    return json.loads((Path(sys.argv[1]) / folder / "expected.json").read_text(encoding="utf-8"))


def define(name: str, value: object) -> None:
    print(f"#define {name} {json.dumps(value).replace('[', '{').replace(']', '}')}")


llama, reranker = recorded("twins/llama"), recorded("twins/bert-reranker")
define("TEXT", llama["text"])
define("TEXT_TOKENS", llama["tokens"])
define("LIKELIEST", llama["likeliest"][-1])
define("LORA_LIKELIEST", recorded("adapters/llama")["likeliest"][-1])
define("EMBEDDING", recorded("twins/bert")["embedding"])
define("QUERY", reranker["query"])
define("SCORE", reranker["scores"][0])
