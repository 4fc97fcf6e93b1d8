"""Writes tests/twins: a tiny random model of each architecture, and what an oracle makes of it.

Needs torch, transformers, sentencepiece, protobuf, a C compiler and a built checkout of llama.cpp.
"""

import argparse
import shutil
import sys
from pathlib import Path

OUT = Path(__file__).parent.parent / "tests/twins"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the checkout, with its libraries in build/bin")
    parser.add_argument("names", nargs="*", help="the twins to make; by default, all")
    arguments = parser.parse_args()
    llama_cpp = arguments.llama_cpp.resolve()
    # The converter and its version of the gguf package are importable only from the checkout.
    sys.path[1:1] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    from twins import catalogue, gguf_only, heads, twin

    for name in arguments.names or [*catalogue.TWINS, *gguf_only.TWINS]:
        print(name, flush=True)
        shutil.rmtree(OUT / name, ignore_errors=True)
        (OUT / name).mkdir(parents=True)
        if name in catalogue.TWINS:
            twin.write(catalogue.TWINS[name], OUT / name)
        else:
            gguf_only.write(gguf_only.TWINS[name], OUT / name, llama_cpp)
        if name in heads.TWINS:
            heads.write(name, OUT / name, llama_cpp)


if __name__ == "__main__":
    main()
