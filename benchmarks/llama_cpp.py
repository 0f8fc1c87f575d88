"""Converts a Llama-style model to GGUF, and measures llama.cpp's speed and perplexity on it."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any


def available() -> bool:
    return all(shutil.which(f"llama-{tool}") for tool in ("quantize", "bench", "perplexity"))


def _call(*words: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True)


def write(model: Any, tokenizer: Any, path: Path) -> None:
    """Write an fp32 GGUF file from a transformers model and its BPE tokenizer."""
    import gguf

    config = model.config
    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    pairs = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    file.add_token_merges([" ".join(pair) for pair in pairs])
    file.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp's RoPE rotates adjacent pairs, while transformers rotates a head's halves.
            halves = weight.view(-1, 2, config.head_dim // 2, config.hidden_size)
            weight = halves.transpose(1, 2).reshape(weight.shape)
        file.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def quantize(path: Path, kind: str) -> Path:
    target = path.with_suffix(f".{kind}.gguf")
    _call("llama-quantize", path, target, kind)
    return target


def rates(
    path: Path, threads: int, prompts: list[int], generated: int, depth: int = 0
) -> list[float]:
    """Return tokens per second for each prompt length and then for decoding, best of two runs.

    Each starts with `depth` tokens in the cache.
    """
    lengths = ",".join(map(str, prompts))
    options = ["-t", threads, "-p", lengths, "-n", generated, "-d", depth, "-r", 2, "-o", "json"]
    rows = json.loads(_call("llama-bench", "-m", path, *options).stdout)
    return [max(row["samples_ts"]) for row in rows]


def perplexity(path: Path, text: Path, length: int, chunks: int, threads: int) -> float:
    """Return llama-perplexity's result, which covers the second half of each chunk."""
    options = ["-c", length, "--chunks", chunks, "-t", threads]
    done = _call("llama-perplexity", "-m", path, "-f", text, *options)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[0])
