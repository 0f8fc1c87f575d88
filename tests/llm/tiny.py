"""Tiny seeded language models of each family, and a tokenizer that knows only bytes."""

import copy

import tokenizers
import torch
import transformers as hf

SPECIAL = ["<|start|>", "<|end|>"]
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ mood }}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SIZES = {
    "vocab_size": 258,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    # Large enough that the next token depends on much more than the last.
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
    "tie_word_embeddings": False,
}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
_WINDOWED = {
    "head_dim": 16,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"],
}
FAMILIES = {
    "llama2": (hf.LlamaConfig, {"num_key_value_heads": 4}),
    "llama3": (hf.LlamaConfig, {"rope_parameters": _LLAMA3_ROPE, "tie_word_embeddings": True}),
    "qwen2": (hf.Qwen2Config, {}),
    "qwen3": (hf.Qwen3Config, {"head_dim": 8}),
    "phi3": (hf.Phi3Config, {"sliding_window": 9}),
    "gemma2": (hf.Gemma2Config, {**_WINDOWED, "attn_logit_softcapping": 2.0}),
    "gemma3": (hf.Gemma3TextConfig, _WINDOWED),
    "gpt2": (hf.GPT2Config, {"tie_word_embeddings": True}),
}


_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_DELTA = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "short_factor": [1.0] * 8,
    "long_factor": [1.0 + i for i in range(8)],
    "original_max_position_embeddings": 24,
}
# Those with experts, with state other than keys and values, or with unusual attention.
FAMILIES |= {
    "mixtral": (hf.MixtralConfig, {"num_local_experts": 4, "sliding_window": 6}),
    "qwen2_moe": (
        hf.Qwen2MoeConfig,
        {
            **_EXPERTS,
            **_WINDOWED,
            "use_sliding_window": True,
            "num_experts": 4,
            "shared_expert_intermediate_size": 64,
        },
    ),
    "qwen3_moe": (hf.Qwen3MoeConfig, {**_EXPERTS, "num_experts": 4}),
    "phimoe": (hf.PhimoeConfig, {"num_local_experts": 4, "sliding_window": 6}),
    "gpt_oss": (hf.GptOssConfig, {**_WINDOWED, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "lfm2": (hf.Lfm2Config, {"layer_types": ["conv", "full_attention"]}),
    "mamba": (hf.MambaConfig, {"state_size": 4}),
    "qwen3_5": (hf.Qwen3_5TextConfig, _DELTA),
    "qwen3_next": (
        hf.Qwen3NextConfig,
        {**_DELTA, **_EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 32},
    ),
    "bloom": (hf.BloomConfig, {}),
    "doge": (hf.DogeConfig, {"sliding_window": 6}),
    "longrope": (
        hf.Phi3Config,
        {"rope_parameters": _LONGROPE, "original_max_position_embeddings": 24},
    ),
}
_PER_LAYER_ROPE = {
    "full_attention": {**_LONGROPE, "factor": 4.0},
    "sliding_attention": {"rope_type": "dynamic", "rope_theta": 50.0, "factor": 2.0},
}
# Each of these is for one test, so the tests that go through all families leave them out.
OTHERS = {
    "mpt": (hf.MptConfig, {"max_seq_len": 128}),
    "rope_per_layer": (hf.Gemma3TextConfig, {**_WINDOWED, "rope_parameters": _PER_LAYER_ROPE}),
    "gemma4": (
        hf.Gemma4TextConfig,
        {
            **_WINDOWED,
            "num_hidden_layers": 4,
            "layer_types": _WINDOWED["layer_types"] * 2,
            "num_kv_shared_layers": 2,
            "global_head_dim": 16,
            "vocab_size_per_layer_input": 258,
            "hidden_size_per_layer_input": 32,
        },
    ),
    "llama4": (
        hf.Llama4TextConfig,
        {"head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 64},
    ),
    "afmoe": (hf.AfmoeConfig, {**_WINDOWED, **_EXPERTS, "num_experts": 4}),
    "zaya": (hf.ZayaConfig, {"head_dim": 16, "num_experts": 4, "moe_intermediate_size": 32}),
    "dbrx": (
        hf.DbrxConfig,
        {
            "d_model": 64,
            "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
            "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 4, "moe_top_k": 2},
        },
    ),
    "zamba2": (
        hf.Zamba2Config,
        {"layers_block_type": ["mamba", "hybrid"], "chunk_size": 8, "time_step_min": 0.09},
    ),
    "deepseek_v4": (
        hf.DeepseekV4Config,
        {
            **_EXPERTS,
            "layer_types": ["sliding_attention", "compressed_sparse_attention"],
            "num_key_value_heads": 1,
            "n_routed_experts": 4,
            "head_dim": 64,
            "q_lora_rank": 32,
            "o_lora_rank": 32,
            "o_groups": 2,
        },
    ),
}


def model(family="llama3", **changes):
    torch.manual_seed(0)
    kind, own = (FAMILIES | OTHERS)[family]
    config = kind(**copy.deepcopy({**_SIZES, **own, **changes}))
    return hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate([*SPECIAL, *alphabet])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token=SPECIAL[0], eos_token=SPECIAL[1], chat_template=TEMPLATE
    )


@torch.no_grad()
def scores(model, tokens):
    """Of the token after these, with no cache."""
    return model(torch.tensor([list(tokens)]), use_cache=False).logits[0, -1]


def greedy(model, prompt, count):
    text = list(prompt)
    for _ in range(count):
        text.append(int(scores(model, text).argmax()))
    return text[len(prompt) :]


def generated(language_model, prompt, count, **settings):
    stream = language_model.generate(prompt, max_tokens=count, ignore_stop=True, **settings)
    str(stream)
    return stream.tokens


def saying(text):
    """A hook on the logits that makes a model say this text, and then stop."""
    script = iter([*tokenizer()(text).input_ids, 1])

    def hook(_tokens, logits):
        logits[next(script)] = 1e6

    return hook


def prompt_ids(language_model, prompt, **settings):
    seen = []
    generated(language_model, prompt, 1, adjust_logits=lambda ids, _: seen.extend(ids), **settings)
    return list(map(int, seen))
