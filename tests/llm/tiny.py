"""Tiny seeded language models of each family, and a tokenizer that knows only bytes."""

import tokenizers
import torch
import transformers as hf

SPECIAL = ["<|start|>", "<|end|>"]
TEMPLATE = (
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
    "gpt2": (hf.GPT2Config, {}),
}


def model(family="llama3", **changes):
    torch.manual_seed(0)
    kind, own = FAMILIES[family]
    config = kind(**{**_SIZES, **own, **changes})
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
