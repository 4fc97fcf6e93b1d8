"""Record Hugging Face's ids for one tiny vocabulary under each family's pre-tokenizer.

Needs tokenizers. Run it after make_tokenizer_cases.py, whose qwen2 vocabulary it reads.
"""

import json
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Sequence, Split

FOLDER = Path(__file__).parents[1] / "crates/text/tests/data/tokenizers"
TEXT = (
    " unmerged it's IT'S helloHello the\u0301n cafe\u0301 2024123 12 1212 .12 ...the ,\n\n/the.\n  world\t\t"
    "日本the語 ½12   \n"
)

SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
ONE, THREE = r"\p{N}", r"\p{N}{1,3}"
THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}"


def split(*options: str) -> Any:
    return Split(Regex("|".join(options)), "isolated")


def tiktoken(digits: str, letters: str = r"\p{L}") -> Any:
    return split(SUFFIX, f"{LEAD}[{letters}]+", digits, rf" ?[^\s{letters}\p{{N}}]+[\r\n]*", SPACES)


def by_case(digits: str, suffix: str = "") -> Any:
    words = [f"{LEAD}{UPPER}*{LOWER}+{suffix}", f"{LEAD}{UPPER}+{LOWER}*{suffix}"]
    return split(*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", SPACES)


GPT2 = split(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+")
BLOOM = split(r" ?[^(\s|[.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c])]+")
DEEPSEEK = split(
    r"[!-/:-@\[-`{-~][A-Za-z]+", r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+", r" ?[\p{P}\p{S}]+[\r\n]*", SPACES
)
STEPS = {
    "gpt-2": [GPT2],
    "mpt": [GPT2],
    "starcoder": [Digits(individual_digits=True), GPT2],
    "llama-bpe": [tiktoken(THREE)],
    "smaug-bpe": [tiktoken(THREE)],
    "lfm2": [tiktoken(THREE)],
    "dbrx": [tiktoken(THREE)],
    "qwen2": [tiktoken(ONE)],
    "stablelm2": [tiktoken(ONE)],
    "qwen35": [tiktoken(ONE, r"\p{L}\p{M}")],
    "gpt-4o": [by_case(THREE, f"{SUFFIX}?")],
    "tekken": [by_case(ONE)],
    "tekken-num3": [by_case(THOUSANDS)],
    "bloom": [BLOOM],
    "viking": [BLOOM, Digits(individual_digits=True)],
    "falcon": [Punctuation("contiguous"), GPT2, Digits(individual_digits=False), split("[0-9][0-9][0-9]")],
    "deepseek-v3": [split(THREE), split(r"[\u4e00-\u9fa5\u3040-\u30ff]+"), DEEPSEEK],
}
COMPOSE_ACCENTS = {"mpt", "qwen2", "qwen35"}
IGNORE_MERGES = {"llama-bpe", "smaug-bpe", "lfm2", "gpt-4o", "tekken", "tekken-num3"}


def ids(family: str) -> list[int]:
    tokenizer: Any = Tokenizer.from_file(str(FOLDER / "qwen2/tokenizer.json"))
    tokenizer.normalizer = normalizers.NFC() if family in COMPOSE_ACCENTS else None
    tokenizer.pre_tokenizer = Sequence([*STEPS[family], ByteLevel(add_prefix_space=False, use_regex=False)])
    tokenizer.model.ignore_merges = family in IGNORE_MERGES
    return list(tokenizer.encode(TEXT).ids)


def main() -> None:
    cases = {"text": TEXT, "ids": {family: ids(family) for family in STEPS}}
    (FOLDER / "families.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
