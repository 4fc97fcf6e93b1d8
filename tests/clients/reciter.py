"""Writes a model that recites one text whatever it is asked, since no small model calls tools on demand.

The text is cut into tokens of its own. The model's one layer adds nothing, and its output matrix
maps each of those tokens to the next and every other token to the first.
"""

from pathlib import Path

import gguf
import numpy as np

CONTROLS = ["<|im_start|>", "<|im_end|>"]
END = 257
HEAD = 32
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ start }}{% endif %}"
)


def byte_spellings():
    """GPT-2's: printable bytes stand for themselves, and the others count up from 256."""
    substitutes = iter(range(256, 512))
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return [chr(byte if byte in printable else next(substitutes)) for byte in range(256)]


def pieces(text):
    """Distinct runs of about three bytes, which take no notice of characters or tags."""
    rest, found = text.encode(), []
    while rest:
        size = 3
        while (rest[:size] in found or len(rest) == size + 1) and size < len(rest):
            size += 1
        found.append(rest[:size])
        rest = rest[size:]
    assert len(set(found)) == len(found), "the text's last piece is not distinct"
    return found


def write(path: Path, text: str, endless=False):
    spellings = byte_spellings()
    own = ["".join(spellings[byte] for byte in piece) for piece in pieces(text)]
    # A vocabulary needs a merge, so two zero bytes make a token.
    tokens = [*spellings, *CONTROLS, spellings[0] * 2, *own]
    count, first = len(tokens), len(tokens) - len(own)
    width = -(-count // HEAD) * HEAD
    following = [first] * first + [*range(first + 1, count), first if endless else END]
    output = np.zeros((count, width), np.float32)
    output[following, range(count)] = 2

    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(1 << 17)
    file.add_embedding_length(width)
    file.add_feed_forward_length(HEAD)
    file.add_block_count(1)
    file.add_head_count(1)
    file.add_key_length(HEAD)
    file.add_value_length(HEAD)
    file.add_layer_norm_rms_eps(1e-6)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("gpt-2")
    file.add_token_list(tokens)
    file.add_token_types([3 if token in CONTROLS else 1 for token in tokens])
    file.add_token_merges([f"{spellings[0]} {spellings[0]}"])
    file.add_eos_token_id(END)
    file.add_chat_template(TEMPLATE)
    tensors = {"token_embd": np.eye(count, width), "output": output}
    tensors |= {name: np.ones(width) for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]}
    for name in ["attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"]:
        tensors[f"blk.0.{name}"] = np.zeros((HEAD, width))
    tensors |= {f"blk.0.{name}": np.zeros((width, HEAD)) for name in ["attn_output", "ffn_down"]}
    for name, values in tensors.items():
        file.add_tensor(f"{name}.weight", values.astype(np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
