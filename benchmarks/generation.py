"""Measures time per token with a mixture of experts, a JSON schema, and speculative decoding.

Usage: python -m benchmarks.generation [experts] [schema] [guessing]
"""

import functools
import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

import jsonschema
import torch
import transformers as hf

import depute
from benchmarks.language import REPO, public_domain_text

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "job": {"enum": ["baker", "nurse", "pilot"]},
        "hobbies": {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 3},
    },
    "required": ["name", "age", "job", "hobbies"],
    "additionalProperties": False,
}


def _in_turns(rounds: int, *streams: Callable[[int], Any]) -> tuple[list[float], list[list[str]]]:
    """Run the streams alternately, and return each one's median ms per token and its texts."""
    done = [[(str(s := start(i)), s.stats) for start in streams] for i in range(rounds)]
    kinds = list(zip(*done, strict=True))
    rates = [[x.tokens_per_second for _, x in kind if x.tokens_per_second] for kind in kinds]
    return [1e3 / statistics.median(x) for x in rates], [[t for t, _ in kind] for kind in kinds]


def _report(what: str, time: float, other: str, other_time: float) -> None:
    print(
        f"| {what} | {time:.2f} ms | {other}, {other_time:.2f} ms | {time / other_time:.2f} |",
        flush=True,
    )


def experts() -> None:
    """Compare 2 of 16 experts with a dense model of the same active size, too big for CPU cache."""
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 8192,
        "hidden_size": 1024,
        "num_hidden_layers": 14,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
    }
    configs = (
        hf.MixtralConfig(**sizes, intermediate_size=1024, num_local_experts=16),
        hf.LlamaConfig(**sizes, intermediate_size=2048),
    )
    models = [hf.AutoModelForCausalLM.from_config(config) for config in configs]
    # Sampling makes the tokens, and so the experts, vary.
    settings = {"max_tokens": 64, "temperature": 1.0, "ignore_stop": True}
    for scheme in (None, "int8-dynamic", "8da4w"):
        files = (
            depute.llm.export(x, context=256, quantize=scheme, check=False, min_snr_db=0)
            for x in models
        )
        loaded = [depute.llm.load(file.buffer) for file in files]
        (sparse, dense), _ = _in_turns(
            15, *(lambda i, x=x: x.generate([i], seed=i, **settings) for x in loaded)
        )
        _report(f"2 of 16 experts, {scheme or 'fp32'}", sparse, "dense", dense)


@functools.cache
def _smollm2(scheme: str | None) -> Any:
    return depute.llm.load(depute.llm.export(REPO, quantize=scheme, check=False).buffer)


def schema() -> None:
    model = _smollm2("8da4w")
    prompt = [
        {"role": "user", "content": "Describe a person in JSON, with a name, age, job and hobbies."}
    ]
    (held, free), (texts, _) = _in_turns(
        200,
        lambda i: model.generate(prompt, temperature=1, seed=i, schema=SCHEMA),
        lambda i: model.generate(prompt, temperature=1, seed=i, max_tokens=50),
    )
    for text in texts:
        jsonschema.validate(json.loads(text), SCHEMA)
    _report(f"A schema, with {len(texts)} valid texts", held, "no schema", free)


def guessing() -> None:
    copying = f"Repeat this text exactly:\n\n{public_domain_text()[:700]}"
    cases = [
        ("Prompt lookup, repeating a text", "8da4w", copying, {"prompt_lookup": True}),
        ("Prompt lookup, writing a story", "8da4w", "Tell a story.", {"prompt_lookup": True}),
        ("fp32 with an `8da4w` draft", None, "Tell a story.", {"draft": _smollm2("8da4w")}),
    ]
    for what, scheme, text, settings in cases:
        start = functools.partial(
            _smollm2(scheme).generate, [{"role": "user", "content": text}], max_tokens=128
        )
        # Put the prompt in the KV cache first, so that every timed run has the same rounding.
        str(start(max_tokens=1))
        (fast, plain), texts = _in_turns(
            5, lambda _, f=start, s=settings: f(**s), lambda _, f=start: f()
        )
        assert texts[0] == texts[1]
        _report(what, fast, "no guesses", plain)


if __name__ == "__main__":
    print("| Work | A token | Against | Ratio |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or ["experts", "schema", "guessing"]:
        {"experts": experts, "schema": schema, "guessing": guessing}[name]()
