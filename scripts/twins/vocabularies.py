"""Tiny tokenizers of each kind, trained on a few sentences."""

import functools
import io
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from .expected import QUERY, TEXT, write_json

CORPUS = [
    TEXT,
    QUERY,
    "Hello there, world! The user and the assistant answer the system in turn.",
    "This is another sentence, and here is one more to read in the morning.",
    *["yes", "no"] * 9,
]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Writes a tokenizer's files to a folder, and returns it.
Vocabulary = Callable[[Path], Any]


def save(tokenizer: Tokenizer, folder: Path, **roles: str) -> Any:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **roles})
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def byte_level(folder: Path) -> Any:
    """GPT-2's kind, with ChatML: 320 tokens, of which the first three are control tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    end = "<|endoftext|>"
    return save(
        tokenizer, folder, bos_token=end, pad_token=end, eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE
    )


def word_piece(folder: Path) -> Any:
    """BERT's kind, uncased."""
    controls = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = string.ascii_lowercase + string.digits
    words = ["the", "and", "to", "it", "at", "run", "hello", "world", "##er", "##ed", "##ing", "##age"]
    pieces = [*controls, *string.punctuation, *letters, *(f"##{letter}" for letter in letters), *words]
    tokenizer = Tokenizer(models.WordPiece({piece: id for id, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(controls)
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    roles = ["pad_token", "unk_token", "cls_token", "sep_token", "mask_token"]
    return save(tokenizer, folder, **dict(zip(roles, controls, strict=True)))


@functools.cache
def train_unigram(**control_ids: int) -> tuple[bytes, list[tuple[str, float]]]:
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*CORPUS, *string.printable[:94]]),
        model_writer=file,
        vocab_size=120,
        character_coverage=1.0,
        # The usual table of normalisations is larger than a whole twin.
        normalization_rule_name="identity",
        minloglevel=2,
        **control_ids,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    return file.getvalue(), [(trained.id_to_piece(id), trained.get_score(id)) for id in range(len(trained))]


def unigram(pieces: list[tuple[str, float]], controls: int, single: str, pair: str) -> Tokenizer:
    names = [name for name, _ in pieces[:controls]]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=names.index("<unk>")))
    tokenizer.add_special_tokens(names)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    used = [(name, id) for id, name in enumerate(names) if name in pair]
    tokenizer.post_processor = processors.TemplateProcessing(single=single, pair=pair, special_tokens=used)
    return tokenizer


def t5(folder: Path) -> Any:
    file, pieces = train_unigram(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    tokenizer = unigram(pieces, 3, "$A </s>", "$A </s> $B </s>")
    saved = save(tokenizer, folder, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")
    (folder / "spiece.model").write_bytes(file)
    return saved


def xlm_roberta(folder: Path) -> Any:
    file, pieces = train_unigram()
    controls = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    pieces = [*((name, 0.0) for name in controls.values()), *pieces[3:]]
    tokenizer = unigram(pieces, 4, "<s> $A </s>", "<s> $A </s> </s> $B </s>")
    saved = save(tokenizer, folder, cls_token="<s>", sep_token="</s>", **controls)
    (folder / "sentencepiece.bpe.model").write_bytes(file)
    return saved
