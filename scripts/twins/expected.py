"""Runs transformers on a text, and records the results in the form that the tests read."""

import json
from pathlib import Path
from typing import Any

import torch

TEXT = (
    "The runner left Cusco at dawn with 3 knotted cords, and by noon the message had crossed "
    "the high pass; another runner took it down to the sea."
)
QUERY = "Who took the message to the sea?"
Record = dict[str, Any]


def rounded(numbers: torch.Tensor) -> list[float]:
    return [round(number, 6) for number in numbers.tolist()]


def likeliest(logits: torch.Tensor) -> list[list[tuple[int, float]]]:
    """For each position, the six likeliest next tokens and their log-probabilities."""
    values, tokens = logits.log_softmax(-1).sort(descending=True)
    return [
        list(zip(ids[:6].tolist(), rounded(row[:6]), strict=True))
        for ids, row in zip(tokens, values, strict=False)
    ]


def of_decoder(model: Any, tokenizer: Any) -> Record:
    tokens = tokenizer(TEXT).input_ids
    logits = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0]
    return {"text": TEXT, "tokens": tokens, "likeliest": likeliest(logits)}


def of_encoder_decoder(model: Any, tokenizer: Any) -> Record:
    # The reply is long enough to pass the last bucket of relative positions.
    source = tokenizer(TEXT).input_ids
    tokens = [model.config.decoder_start_token_id, *tokenizer(f"{QUERY} {TEXT}").input_ids]
    logits = model(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([tokens])).logits[0]
    return {"text": TEXT, "encoder_tokens": source, "tokens": tokens, "likeliest": likeliest(logits)}


def of_embedder(model: Any, tokenizer: Any, pooling: str, dense: list[torch.Tensor]) -> Record:
    def projected(rows: torch.Tensor) -> torch.Tensor:
        for matrix in dense:
            rows = rows @ matrix.T
        return rows

    tokens = tokenizer(TEXT).input_ids
    hidden = model(input_ids=torch.tensor([tokens])).last_hidden_state[0]
    pooled = projected({"mean": hidden.mean(0), "cls": hidden[0], "lasttoken": hidden[-1]}[pooling])
    return {
        "text": TEXT,
        "tokens": tokens,
        "hidden": [(row, rounded(projected(hidden[row]))) for row in range(0, len(tokens), 16)],
        "embedding": rounded(pooled / pooled.norm()),
    }


def of_classifier(model: Any, tokenizer: Any) -> Record:
    pair = tokenizer(QUERY, TEXT, return_token_type_ids=True, return_tensors="pt")
    return {
        "query": QUERY,
        "text": TEXT,
        "tokens": pair.input_ids[0].tolist(),
        "segments": pair.token_type_ids[0].tolist(),
        "scores": rounded(model(**pair).logits[0]),
    }


def of_yes_or_no(model: Any, tokenizer: Any) -> Record:
    tokens = tokenizer(TEXT).input_ids
    logits = model(input_ids=torch.tensor([tokens])).logits[0, -1]
    yes, no = logits[tokenizer.convert_tokens_to_ids(["yes", "no"])]
    return {"text": TEXT, "tokens": tokens, "scores": rounded((yes - no)[None])}


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")
