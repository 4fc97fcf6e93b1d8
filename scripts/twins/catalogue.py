"""The twins that transformers builds."""

from typing import Any

import torch

from . import convert, expected, vocabularies
from .twin import Twin, modules

Settings = dict[str, Any]

SMALL: Settings = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
PLAIN: Settings = SMALL | {"intermediate_size": 32, "max_position_embeddings": 2048}
GROUPED: Settings = PLAIN | {"num_key_value_heads": 2, "tie_word_embeddings": True}
# Heads of 32 columns fill a block of the 8-bit cache.
WIDE_HEADS: Settings = GROUPED | {"head_dim": 32}
EXPERTS: Settings = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LEARNED: Settings = PLAIN | {"max_position_embeddings": 256}
GPT2: Settings = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 256}
VISION: Settings = {"depth": 1, "hidden_size": 4, "intermediate_size": 4, "num_heads": 1, "patch_size": 2}
VISION |= {"out_hidden_size": 32, "num_position_embeddings": 4, "deepstack_visual_indexes": []}
WINDOW, FULL, RECURRENT = "sliding_attention", "full_attention", "linear_attention"


def rope(kind: str = "default", base: float = 500.0, **more: Any) -> Settings:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": base, **more}}


def yarn(**more: Any) -> Settings:
    return rope("yarn", factor=32.0, original_max_position_embeddings=64, **more)


def phi3(original_context: int) -> Twin:
    factors: Settings = {"long_factor": [1.5, 4.0, 9.0], "short_factor": [1.0, 1.3, 1.9]}
    scaling = rope("longrope", partial_rotary_factor=0.75, **factors)
    more = {"original_max_position_embeddings": original_context, "sliding_window": 40}
    return Twin("Phi3ForCausalLM", GROUPED | scaling | more)


def sections(*counts: int, **more: object) -> Settings:
    return rope("default", 500.0, mrope_section=list(counts), mrope_interleaved=True, **more)


QWEN35: Settings = GROUPED | {
    "num_hidden_layers": 3,
    "layer_types": [RECURRENT, FULL, RECURRENT],
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
    **sections(2, 1, 1, partial_rotary_factor=0.25),
}
# llama.cpp, the oracle for heads, needs the delta rule's keys and values to have one width.
HEADED: Settings = {"num_hidden_layers": 2, "layer_types": [RECURRENT, FULL], "linear_value_head_dim": 8}


def gemma_ropes(full: Settings) -> Settings:
    return {"rope_parameters": {WINDOW: rope(base=100.0)["rope_parameters"], FULL: full["rope_parameters"]}}


GEMMA3: Settings = WIDE_HEADS | gemma_ropes(rope("linear", 5000.0, factor=2.0))
GEMMA3 |= {
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "sliding_window": 8,
    "query_pre_attn_scalar": 32,
}
# The converter writes no pattern, so it must be Gemma's own: five windowed layers, then a full one.
GEMMA3 |= {"num_hidden_layers": 6}
GEMMA4: Settings = GROUPED | gemma_ropes(rope("proportional", 5000.0, partial_rotary_factor=0.5))
GEMMA4 |= {"head_dim": 8, "global_head_dim": 16, "sliding_window": 8, "final_logit_softcapping": 4.0}
DEEPSEEK: Settings = PLAIN | {
    "num_key_value_heads": 4,
    "tie_word_embeddings": True,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "first_k_dense_replace": 1,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "routed_scaling_factor": 1.5,
}
T5: Settings = {
    "d_model": 32,
    "d_kv": 16,
    "d_ff": 32,
    "num_heads": 2,
    "num_layers": 2,
    "decoder_start_token_id": 0,
}
NOMIC_KEYS: Settings = {
    "n_positions": 8192,
    "activation_function": "swiglu",
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    **dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False),
    **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
}


def soften(*endings: str, by: float) -> Any:
    """For models that do not scale their attention scores, as training would have."""

    def adjust(model: Any) -> None:
        for name, tensor in model.state_dict().items():
            if name.endswith(endings):
                tensor.mul_(by)

    return adjust


def untie_t5(model: Any) -> None:
    soften(".q.weight", by=0.4)(model)
    model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))


def logit_score(tokenizer: Any) -> dict[str, object]:
    yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
    config = {"true_token_id": yes, "false_token_id": no}
    return {"modules.json": modules("LogitScore"), "1_LogitScore/config.json": config}


TWINS = {
    "llama": Twin("LlamaForCausalLM", WIDE_HEADS | rope() | {"tie_word_embeddings": False}),
    "llama-linear": Twin("LlamaForCausalLM", GROUPED | rope("linear", factor=4.0) | {"attention_bias": True}),
    "llama3": Twin(
        "LlamaForCausalLM",
        GROUPED
        | rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    ),
    # The converter drops Mistral's window.
    "mistral": Twin("MistralForCausalLM", GROUPED | {"sliding_window": 8}, converter=None),
    "mixtral": Twin("MixtralForCausalLM", GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "mistral3": Twin(
        "Ministral3ForCausalLM",
        GROUPED | {"head_dim": 16} | yarn(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.5),
    ),
    "smollm3": Twin("SmolLM3ForCausalLM", GROUPED | rope() | {"num_hidden_layers": 4}),
    "granite": Twin(
        "GraniteForCausalLM",
        GROUPED
        | {"embedding_multiplier": 2.0, "residual_multiplier": 0.6, "attention_multiplier": 0.25}
        | {"logits_scaling": 1.5},
    ),
    "qwen2": Twin("Qwen2ForCausalLM", GROUPED | rope(), dtype=torch.bfloat16),
    "qwen2-yarn": Twin("Qwen2ForCausalLM", GROUPED | yarn(beta_fast=4.0)),
    "qwen3": Twin(
        "Qwen3ForCausalLM",
        WIDE_HEADS | rope(),
        side_files=lambda _: {
            "generation_config.json": {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95}
        },
    ),
    "qwen3-embedding": Twin("Qwen3Model", GROUPED | {"head_dim": 8}, pooling="lasttoken"),
    "qwen3-reranker": Twin(
        "Qwen3ForCausalLM",
        GROUPED | {"head_dim": 8},
        record=expected.of_yes_or_no,
        side_files=logit_score,
        converter=convert.as_qwen3_reranker,
    ),
    "qwen3moe": Twin("Qwen3MoeForCausalLM", GROUPED | EXPERTS | {"head_dim": 16, "norm_topk_prob": True}),
    "qwen3vl": Twin(
        "Qwen3VLForConditionalGeneration",
        {"text_config": GROUPED | {"head_dim": 16} | sections(4, 2, 2), "vision_config": VISION},
    ),
    "qwen3vlmoe": Twin(
        "Qwen3VLMoeForConditionalGeneration",
        {
            "text_config": GROUPED
            | EXPERTS
            | {"head_dim": 16}
            | sections(4, 2, 2)
            | {"moe_intermediate_size": 24},
            "vision_config": VISION,
        },
        converter=convert.transposing_experts,
    ),
    "qwen35": Twin("Qwen3_5ForCausalLM", QWEN35),
    "qwen35moe": Twin(
        "Qwen3_5MoeForCausalLM",
        QWEN35
        | EXPERTS
        | {"num_hidden_layers": 2, "layer_types": [RECURRENT, FULL], "shared_expert_intermediate_size": 16},
    ),
    "qwen35-mtp": Twin("Qwen3_5ForCausalLM", QWEN35 | HEADED),
    "qwen35moe-mtp": Twin(
        "Qwen3_5MoeForCausalLM", QWEN35 | HEADED | EXPERTS | {"shared_expert_intermediate_size": 16}
    ),
    "gemma3": Twin("Gemma3ForCausalLM", GEMMA3),
    "gemma-embedding": Twin(
        "Gemma3TextModel",
        GEMMA3 | {"use_bidirectional_attention": True, "head_dim": 8, "query_pre_attn_scalar": 8},
        pooling="mean",
        dense=((48, 32), (32, 48)),
    ),
    "gemma4": Twin(
        "Gemma4ForCausalLM",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": [WINDOW, FULL] * 2, "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 320, "use_double_wide_mlp": True},
        adjust=soften("q_norm.weight", by=0.5),
    ),
    "gemma4-moe": Twin(
        "Gemma4ForCausalLM",
        GEMMA4
        | {"layer_types": [WINDOW, FULL], "hidden_size_per_layer_input": 0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
        adjust=soften("q_norm.weight", by=0.5),
    ),
    "gpt-oss": Twin(
        "GptOssForCausalLM",
        GROUPED
        | yarn(truncate=False, beta_slow=2.0)
        | {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2}
        | {"sliding_window": 8},
    ),
    "phi3": phi3(original_context=32),
    "phi3-short": phi3(original_context=128),
    "lfm2": Twin(
        "Lfm2ForCausalLM",
        GROUPED
        | {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"], "block_auto_adjust_ff_dim": False},
    ),
    "deepseek2": Twin(
        "DeepseekV2ForCausalLM",
        DEEPSEEK | yarn(mscale=0.707, mscale_all_dim=0.707) | {"n_routed_experts": 4, "q_lora_rank": None},
    ),
    "deepseek3": Twin(
        "DeepseekV3ForCausalLM",
        DEEPSEEK
        | yarn(mscale=1.0, mscale_all_dim=1.0)
        | {"n_routed_experts": 9, "n_group": 3, "topk_group": 2, "q_lora_rank": 24},
        saved_settings={"scoring_func": "sigmoid"},
    ),
    "gpt2": Twin("GPT2LMHeadModel", GPT2, saved_settings={"n_ctx": 256}),
    "starcoder": Twin("GPTBigCodeForCausalLM", GPT2),
    "bloom": Twin(
        # Six heads show how ALiBi treats a count that is no power of two.
        "BloomForCausalLM",
        {"hidden_size": 24, "n_layer": 2, "n_head": 6},
        saved_settings={"seq_length": 2048},
    ),
    "falcon": Twin("FalconForCausalLM", SMALL, saved_settings={"num_kv_heads": 1}),
    "falcon-40b": Twin("FalconForCausalLM", SMALL | {"new_decoder_architecture": True, "num_kv_heads": 2}),
    "mpt": Twin(
        "MptForCausalLM",
        {"d_model": 32, "n_layers": 2, "n_heads": 4, "attn_config": {"clip_qkv": 2.0}},
        saved_settings={"architectures": ["MPTForCausalLM"]},
    ),
    "persimmon": Twin("PersimmonForCausalLM", PLAIN, converter=convert.as_persimmon),
    "phi2": Twin("PhiForCausalLM", PLAIN),
    "stablelm": Twin("StableLmForCausalLM", GROUPED | {"use_qkv_bias": True, "partial_rotary_factor": 0.5}),
    "stablelm-12b": Twin(
        "StableLmForCausalLM",
        GROUPED | {"use_parallel_residual": True, "qk_layernorm": True},
        converter=convert.stacking_head_norms,
    ),
    "bert": Twin("BertModel", LEARNED, vocabularies.word_piece, pooling="mean"),
    "bert-reranker": Twin(
        "BertForSequenceClassification",
        LEARNED | {"num_labels": 1},
        vocabularies.word_piece,
        expected.of_classifier,
        converter=convert.keeping_pooler,
    ),
    "distilbert-reranker": Twin(
        "DistilBertForSequenceClassification",
        {"dim": 32, "hidden_dim": 32, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 256}
        | {"num_labels": 1},
        vocabularies.word_piece,
        expected.of_classifier,
        converter=convert.keeping_no_folder,
    ),
    "xlm-roberta": Twin(
        "XLMRobertaModel", LEARNED | {"type_vocab_size": 1}, vocabularies.xlm_roberta, pooling="cls"
    ),
    "xlm-roberta-reranker": Twin(
        "XLMRobertaForSequenceClassification",
        LEARNED | {"type_vocab_size": 1, "num_labels": 1},
        vocabularies.xlm_roberta,
        expected.of_classifier,
    ),
    "nomic-bert": Twin(
        "NomicBertModel", PLAIN, vocabularies.word_piece, pooling="mean", saved_settings=NOMIC_KEYS
    ),
    "t5": Twin(
        "T5ForConditionalGeneration",
        T5
        | {
            "feed_forward_proj": "gated-gelu",
            "tie_word_embeddings": False,
            "num_layers": 3,
            "num_decoder_layers": 2,
        },
        vocabularies.t5,
        expected.of_encoder_decoder,
        saved_settings={"tie_word_embeddings": False},
        adjust=untie_t5,
    ),
    "t5-tied": Twin(
        "T5ForConditionalGeneration",
        T5,
        vocabularies.t5,
        expected.of_encoder_decoder,
        adjust=soften(".q.weight", by=0.4),
    ),
}
