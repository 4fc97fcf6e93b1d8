#!/usr/bin/env python3
"""Draw docs/performance.svg from the first table of docs/performance.md."""

import html
import itertools
import math
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, DOUBLING, ROW, TOP = 250, 60, 24, 34


def ratios() -> list[tuple[str, float]]:
    lines = itertools.dropwhile(
        lambda line: line[:1] != "|", (DOCS / "performance.md").read_text().split("\n")
    )
    table = itertools.takewhile(lambda line: line[:1] == "|", lines)
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table)
    return [(row[0].split(",")[0].replace("`", ""), float(row[header.index("ratio")])) for row in rows]


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'


def main() -> None:
    bars = ratios()
    doublings = math.ceil(math.log2(max(ratio for _, ratio in bars)))
    width, bottom = LEFT + doublings * DOUBLING + 50, TOP + len(bars) * ROW
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}"'
            ' font-family="sans-serif" font-size="13" fill="#222">'
        ),
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(LEFT, 20, "start", "Times better than llama.cpp, on a log scale"),
    ]
    for doubling in range(doublings + 1):
        x = LEFT + doubling * DOUBLING
        parts.append(f'<path d="M{x} {TOP}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x, bottom + 18, "middle", f"{2**doubling}x"))
    for index, (name, ratio) in enumerate(bars):
        y, length = TOP + index * ROW, math.log2(ratio) * DOUBLING
        left = LEFT + min(length, 0)
        parts.append(
            f'<rect x="{left:.0f}" y="{y + 4}" width="{abs(length):.0f}" height="16" fill="#2a6fb0"/>'
        )
        parts.append(text(LEFT - 8, y + 17, "end", name))
        parts.append(text(LEFT + max(length, 0) + 5, y + 17, "start", f"{ratio:.1f}"))
    (DOCS / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
