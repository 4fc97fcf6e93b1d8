"""Records what sentence-transformers makes of some texts, for the library's tests.

Needs sentence-transformers.
"""

import json
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

OUT = Path(__file__).parent.parent / "crates/chaski/tests/pretrained.json"
QUERY = "How did messages travel across the Inca empire?"
TEXTS = [
    "Runners called chaskis carried knotted cords from post to post along the Inca roads.",
    "Bread rises because yeast turns sugar into gas.",
    "Ünïcödé, 漢字 and 🦙: DON'T   panic, it's 3.14159!",
    "a",
    "The road climbed through the pass, and a fresh runner waited at each hut. " * 12,
]


def main() -> None:
    embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    ranker = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    scores = ranker.predict([(QUERY, text) for text in TEXTS], activation_fn=torch.nn.Identity())
    cases = {
        "query": QUERY,
        "texts": TEXTS,
        "embeddings": [[round(float(x), 6) for x in row] for row in embedder.encode(TEXTS)],
        "scores": [round(float(score), 5) for score in scores],
    }
    OUT.write_text(json.dumps(cases, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
