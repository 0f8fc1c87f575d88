"""Exports an encoder-decoder model as two methods, `encode` and `decode`.

The beam search in core/runtime/tasks/search.hpp calls them. The KV cache passes through their
inputs and outputs, so that the search can reorder it. The model gets it as transformers' own cache
class, so no code here is specific to a model family.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from depute.errors import ExportError
from depute.llm.checkpoints import cache_argument, import_transformers
from depute.llm.generation_config import other_settings
from depute.runtime.pipeline import Pipeline
from depute.tasks.base import Method, Tensors, dim, is_for, named
from depute.tasks.texts import TextTask

MAX_BEAMS, DEFAULT_NEW_TOKENS, _MAX_POSITIONS = 8, 256, 1024
# How many tokens are generated for the comparison with transformers. This is enough to exercise the
# cache, and few enough that a near tie between two tokens is unlikely.
CHECKED_TOKENS = 12
_KEPT_SETTINGS = """
    decoder_start_token_id max_length max_new_tokens min_length num_beams length_penalty
    early_stopping no_repeat_ngram_size repetition_penalty forced_bos_token_id forced_eos_token_id
    suppress_tokens begin_suppress_tokens min_new_tokens renormalize_logits
"""


def _listed(cache: Any, prefix: str) -> Tensors:
    items = (x for layer in cache.layers for x in (layer.keys, layer.values))
    return {f"{prefix}{index}": x.contiguous() for index, x in enumerate(items)}


def _cache(tensors: Tensors, prefix: str) -> Any:
    cache = import_transformers().DynamicCache()
    items = [x for name, x in tensors.items() if name.startswith(prefix)]
    for index, (keys, values) in enumerate(zip(items[::2], items[1::2], strict=True)):
        # `update` copies its inputs, so create the layer from one position and then assign them.
        cache.update(keys[:, :, :1], values[:, :, :1], index)
        cache.layers[index].keys, cache.layers[index].values = keys, values
    return cache


def max_decoder_length(config: Any) -> int:
    limits = (
        getattr(config, name, None) for name in ("max_target_positions", "max_position_embeddings")
    )
    return min(filter(None, (*limits, _MAX_POSITIONS)))


def methods_of(model: Any, inputs: Mapping[str, Mapping[int, Any]]) -> dict[str, Method]:
    """`inputs` has the dynamic sizes of each of the encoder's inputs."""
    cache_name = cache_argument(model)

    def encode(**given: Tensor) -> Tensors:
        result = model(**given, use_cache=True)
        cache = result.past_key_values
        own = _listed(cache.self_attention_cache, "past")
        cross = _listed(cache.cross_attention_cache, "cross")
        return {"logits": result.logits[:, -1], **own, **cross}

    def decode(decoder_input_ids: Tensor, **given: Tensor) -> Tensors:
        cache = import_transformers().EncoderDecoderCache(
            _cache(given, "past"), _cache(given, "cross")
        )
        beams, length = decoder_input_ids.shape[0], given["cross0"].shape[2]
        # Zeros can stand in for the encoder's output. Its keys and values are already in the
        # cross-attention cache, which all beams share, so the model reads only its shape.
        encoded = torch.zeros(()).expand(beams, length, model.config.hidden_size)
        masks = {name: given[name].expand(beams, -1) for name in given.keys() & {"attention_mask"}}
        result = model(
            decoder_input_ids=decoder_input_ids,
            encoder_outputs=(encoded,),
            **{cache_name: cache},
            use_cache=True,
            **masks,
        )
        return {"logits": result.logits[:, -1], **_listed(cache.self_attention_cache, "past")}

    config, beams = model.config, dim("beams", (1, MAX_BEAMS))
    layers = getattr(config, "num_decoder_layers", None) or config.decoder_layers
    past = dim("past", (1, max_decoder_length(config) - 1))
    source = inputs.get("input_ids", {}).get(1)
    sizes: dict[str, Any] = {"decoder_input_ids": {0: beams}}
    sizes |= {name: inputs[name] for name in inputs.keys() & {"attention_mask"}}
    sizes |= {f"past{index}": {0: beams, 2: past} for index in range(2 * layers)}
    sizes |= {f"cross{index}": {2: source} for index in range(2 * layers)}
    return {
        "encode": Method(named(encode, [*inputs, "decoder_input_ids"], model=model), inputs, True),
        "decode": Method(named(decode, sizes, model=model), sizes, True),
    }


def for_decode(values: Tensors) -> Tensors:
    """Turn the outputs of `encode` into an example with several beams and positions."""
    past = {name: x.repeat(2, 1, 3, 1) for name, x in values.items() if name.startswith("past")}
    return values | past | {"decoder_input_ids": values["logits"].topk(2).indices.view(2, 1)}


def generation_settings(model: Any, **defaults: Any) -> dict[str, Any]:
    config = model.generation_config
    if (
        config.do_sample
        or config.early_stopping == "never"
        or any(len(x) > 1 for x in config.bad_words_ids or ())
    ):
        raise ExportError(
            "the model's generation settings ask for sampling, forbidden phrases or "
            'early_stopping="never", which depute lacks. Save it without them'
        )
    if lacking := other_settings(config, [*_KEPT_SETTINGS.split(), "bad_words_ids"]):
        raise ExportError(
            f"the model's generation settings have {', '.join(lacking)}, which depute lacks. Save "
            "it without them"
        )
    given = {name: getattr(config, name, None) for name in _KEPT_SETTINGS.split()}
    settings = defaults | {name: value for name, value in given.items() if value is not None}
    if "max_length" not in settings:
        settings.setdefault("max_new_tokens", DEFAULT_NEW_TOKENS)
    settings["eos_token_id"] = torch.tensor(config.eos_token_id).view(-1).tolist()
    forbidden = [
        token for (token,) in config.bad_words_ids or () if token not in settings["eos_token_id"]
    ]
    settings["suppress_tokens"] = [*settings.get("suppress_tokens", ()), *forbidden]
    return {"generation": settings, "max_decoder_length": max_decoder_length(model.config)}


def first_token(model: Any) -> Tensors:
    return {"decoder_input_ids": torch.tensor([[model.generation_config.decoder_start_token_id]])}


class TextToText(TextTask):
    name, driver = "text2text-generation", "text-to-text"

    @classmethod
    def takes(cls, model: Any) -> bool:
        is_seq2seq = model.config.is_encoder_decoder and model.main_input_name == "input_ids"
        return is_seq2seq and is_for(model, "ForConditionalGeneration", "MTModel")

    def methods(self) -> dict[str, Method]:
        self.refuse("batch")
        return methods_of(self.model, dict.fromkeys(["input_ids", "attention_mask"], self.sizes))

    def settings(self) -> dict[str, Any]:
        return super().settings() | generation_settings(self.model)

    def tensors(self, sample: Any) -> Tensors:
        return super().tensors(sample) | first_token(self.model)

    def answers(self, sample: Any, ours: Pipeline) -> tuple[Any, Any]:
        inputs = self.tokenizer(
            text := self.shortened(sample), return_tensors="pt", return_token_type_ids=False
        )
        (tokens,) = self.model.generate(**inputs, max_new_tokens=CHECKED_TOKENS)
        return ours(text, max_new_tokens=CHECKED_TOKENS), self.tokenizer.decode(
            tokens, skip_special_tokens=True
        )
