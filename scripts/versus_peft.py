"""LoRA training beside PyTorch with PEFT: tokens a second and peak memory, on Linux.

All train rank 16 on every matrix of the layers with AdamW and clipping, on one window of the same
text a step, with every token scored. PyTorch's first step is not timed; Chaski's is.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path


def report(name: str, process: int, speed: Path) -> None:
    _, status, usage = os.wait4(process, 0)
    said = speed.read_text(encoding="utf-8")
    found = re.search(r"at ([\d.]+) tokens a second", said)
    if status or not found:
        raise SystemExit(f"{name} failed: {said}")
    print(f"{name:<18}{float(found[1]):8.0f} tokens a second{usage.ru_maxrss / 1024:8.0f} MiB", flush=True)


def train_with_peft(arguments: argparse.Namespace, dtype: str) -> float:
    import peft
    import torch
    import transformers

    torch.set_num_threads(arguments.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.folder)
    tokens = torch.tensor(tokenizer.encode(arguments.text.read_text(encoding="utf-8"), verbose=False))
    base = transformers.AutoModelForCausalLM.from_pretrained(arguments.folder, dtype=getattr(torch, dtype))
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    ).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-4, weight_decay=0, fused=True)
    ends = []
    for step in range(arguments.steps + 1):
        window = tokens[step * arguments.context :][None, : arguments.context]
        model(window, labels=window, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return arguments.steps * arguments.context / (ends[-1] - ends[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chaski", help="the binary")
    parser.add_argument("gguf", help="the model, as Chaski trains it")
    parser.add_argument("folder", help="the model, as transformers loads it")
    parser.add_argument("text", type=Path, help="plain text of more than (steps + 1) * context tokens")
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        said = Path(scratch) / "said"
        course = (
            f"-c {arguments.context} --steps {arguments.steps} -t {arguments.threads} -b 1 --eval-split 0"
        )
        files = [arguments.gguf, "--data", str(arguments.text), "-o", f"{scratch}/adapter.gguf"]
        with said.open("w") as notes:
            ours = subprocess.Popen([arguments.chaski, "finetune", *files, *course.split()], stderr=notes)
        report("chaski", ours.pid, said)

        # Only now, as a child's peak memory starts at its parent's; and once, as it takes seconds.
        import peft  # noqa: F401

        for dtype in ["float32", "bfloat16"]:
            if not (child := os.fork()):
                said.write_text(f"at {train_with_peft(arguments, dtype)} tokens a second", encoding="utf-8")
                os._exit(0)
            report(f"PEFT {dtype}", child, said)


if __name__ == "__main__":
    main()
