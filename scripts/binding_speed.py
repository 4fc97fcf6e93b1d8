"""Times streamed generation through Python, and through C, against the Rust library.

    cargo build --release --example generation_speed && pip install ./crates/python
    python scripts/binding_speed.py MODEL --rust target/release/examples/generation_speed [--c PROGRAM]

Build every side in the same profile. Each is a process that keeps its model loaded, and they take turns.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time


def drive(path: str, tokens: int) -> None:
    """What generation_speed.rs does, in Python."""
    import chaski

    model = chaski.Model(path, speculation=False)
    for line in sys.stdin:
        began = time.perf_counter()
        stream = model.generate_stream(line.rstrip("\n"), max_tokens=tokens, temperature=0, ignore_eos=True)
        checksum = sum(chunk.token or 0 for chunk in stream)
        print(f"{time.perf_counter() - began:.6f} {checksum}", flush=True)


def ask(driver: subprocess.Popen[str], prompt: str) -> tuple[float, str]:
    assert driver.stdin and driver.stdout
    print(prompt, file=driver.stdin, flush=True)
    seconds, checksum = driver.stdout.readline().split()
    return float(seconds), checksum


def measure(commands: dict[str, list[str]], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in commands}
    with contextlib.ExitStack() as stack:
        pipe = subprocess.PIPE
        drivers = [
            (name, stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)))
            for name, command in commands.items()
        ]
        for turn in range(rounds + 1):
            first = turn % len(drivers)
            prompt = f"{turn} runners left Cusco at dawn, and"
            results = {name: ask(driver, prompt) for name, driver in drivers[first:] + drivers[:first]}
            if len({checksum for _, checksum in results.values()}) > 1:
                sys.exit(f"the sides wrote different tokens: {results}")
            for name, (seconds, _) in results.items():
                times[name].append(seconds)
    # The first round loads the models and warms them up.
    return {name: seconds[1:] for name, seconds in times.items()}


def main() -> None:
    if sys.argv[1:2] == ["--drive"]:
        return drive(sys.argv[2], int(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--rust", required=True, help="the example generation_speed")
    parser.add_argument("--c", help="crates/capi/examples/speed.c, compiled")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=21, choices=range(2, 1000), metavar="N")
    args = parser.parse_args()

    sides = {"Rust": [args.rust], "C": args.c and [args.c], "Python": [sys.executable, __file__, "--drive"]}
    commands = {name: [*side, args.model, str(args.tokens)] for name, side in sides.items() if side}
    times = measure(commands, args.rounds)
    for name, seconds in times.items():
        shares = [100 * rust / own for rust, own in zip(times["Rust"], seconds, strict=True)]
        low, median, high = statistics.quantiles(shares)
        speed = args.tokens / statistics.median(seconds)
        print(
            f"{name:6} {speed:6.1f} tokens a second, {median:5.1f}% of Rust (quartiles {low:.1f}, {high:.1f})"
        )


if __name__ == "__main__":
    main()
