"""Writes tests/real: what transformers, in float32, makes of a text with some real models.

Needs torch, transformers and the Hugging Face hub.
"""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
from twins import expected

OUT = Path(__file__).parent.parent / "tests/real"
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (AutoModelForCausalLM, expected.of_decoder),
    "openai-community/gpt2": (AutoModelForCausalLM, expected.of_decoder),
    "google/flan-t5-small": (AutoModelForSeq2SeqLM, expected.of_encoder_decoder),
}


@torch.no_grad()
def main() -> None:
    for name, (loader, record) in MODELS.items():
        model = loader.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()
        expected.write_json(
            OUT / f"{Path(name).name}.json", record(model, AutoTokenizer.from_pretrained(name))
        )


if __name__ == "__main__":
    main()
