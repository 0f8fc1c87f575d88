"""Example inputs for a transformers model that is exported as a plain forward pass."""

from typing import Any

import torch

from depute.errors import ExportError
from depute.llm.checkpoints import fetched, import_transformers
from depute.tasks.base import is_for

_MAX_TOKENS = 512
_REMEDY = "Give example inputs with --input, or export from a function of your own"


def config_of(repo: str) -> Any:
    return fetched(import_transformers().AutoConfig, repo, "model")


def is_language_model(config: Any) -> bool:
    return str((config.architectures or [""])[0]).endswith(("ForCausalLM", "LMHeadModel"))


def _takes_pairs(model: Any) -> bool:
    """Whether the model's input is always two texts, which it tells apart by their token types."""
    is_reranker = is_for(model, "ForSequenceClassification") and model.config.num_labels == 1
    is_paired = is_reranker or is_for(model, "ForQuestionAnswering", "ForNextSentence")
    return is_paired and getattr(model.config, "type_vocab_size", 0) > 1


def example_inputs(model: Any) -> tuple[dict[str, torch.Tensor], Any]:
    """Return random inputs by name, and their dynamic shapes."""
    config, generator = model.config, torch.Generator().manual_seed(0)
    if getattr(config, "is_encoder_decoder", False):
        raise ExportError(f"an encoder-decoder model has no one obvious input. {_REMEDY}")
    if model.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 224)
        size = (side, side) if isinstance(side, int) else tuple(side)
        shape = (1, getattr(config, "num_channels", 3), *size)
        return {"pixel_values": torch.randn(shape, generator=generator)}, None
    if model.main_input_name == "input_ids":
        longest = min(getattr(config, "max_position_embeddings", _MAX_TOKENS), _MAX_TOKENS)
        ids = torch.randint(config.vocab_size, (1, min(16, longest)), generator=generator)
        example = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        example |= {"token_type_ids": ids % 2} if _takes_pairs(model) else {}
        tokens = torch.export.Dim("tokens", min=1, max=longest)
        return example, {name: {1: tokens} for name in example}
    raise ExportError(f"there is no standard example for its {model.main_input_name}. {_REMEDY}")
