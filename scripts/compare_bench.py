#!/usr/bin/env python3
"""Print a Markdown table of `chaski bench` beside llama-bench, alternating between the two."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any


def output_of(*command: object) -> Any:
    return json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)


def one_round(model: Path, args: argparse.Namespace) -> list[tuple[float, float, float]]:
    """For prefill and then decode: our rate, the peer's, and our share of the machine's limit."""
    case = ["-m", model, "-t", args.threads, "-p", args.prompt, "-n", args.tokens, "-d", args.depth, "-r", 1]
    ours = output_of(args.chaski, "bench", *case, "-np", 1, "--json")["results"]
    peer = output_of(args.llama_bench, *case, "-o", "json")
    return [
        (mine["tokens_per_second"], theirs["avg_ts"], mine["share_of_limit"])
        for mine, theirs in zip(ours, peer, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--chaski", default="target/release/chaski")
    for name, default in {"prompt": 512, "tokens": 32, "depth": 0, "threads": 2, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    print("| file | prefill | llama.cpp | ratio | of limit | decode | llama.cpp | ratio | of limit |")
    print("| --- |" + " ---: |" * 8)
    for model in args.models:
        cells = [model.stem]
        for rounds in zip(*(one_round(model, args) for _ in range(args.rounds)), strict=True):
            ours, peer, share = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(mine / theirs for mine, theirs, _ in rounds)
            cells += [f"{ours:.1f}", f"{peer:.1f}", f"{ratio:.2f}", f"{share:.0%}"]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
