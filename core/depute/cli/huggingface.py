"""Loads a transformers model for `depute export hf:REPO`, and generates example inputs for it."""

import inspect
from typing import Any

import torch

from depute.errors import ExportError
from depute.llm.checkpoints import fetched, import_transformers

_MAX_TOKENS = 512
_REMEDY = "Give example inputs with --input, or export from a function of your own"


def wrapped(model: Any, names: list[str]) -> Any:
    """Wrap the model to take the inputs in `names` by position, and to return only tensors."""
    keywords = inspect.signature(model.forward).parameters
    fixed = {"use_cache": False} if "use_cache" in keywords else {}

    class Tensors(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
            results = self.model(**dict(zip(names, inputs, strict=True)), **fixed, return_dict=True)
            return {name: x for name, x in results.items() if isinstance(x, torch.Tensor)}

    # The file takes its inputs' names from the signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in ("self", *names)])
    Tensors.forward.__signature__ = signature  # type: ignore[attr-defined]
    return Tensors().eval()


def config_of(repo: str) -> Any:
    return fetched(import_transformers().AutoConfig, repo, "model")


def _architecture(config: Any) -> str:
    return str((config.architectures or ["AutoModel"])[0])


def is_language_model(config: Any) -> bool:
    return _architecture(config).endswith(("ForCausalLM", "LMHeadModel"))


def load(repo: str, config: Any = None) -> Any:
    transformers = import_transformers()
    config = config_of(repo) if config is None else config
    kind = getattr(transformers, _architecture(config), transformers.AutoModel)
    return fetched(kind, repo, "model", config=config, dtype=torch.float32).eval()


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
        tokens = torch.export.Dim("tokens", min=1, max=longest)
        return example, {name: {1: tokens} for name in example}
    raise ExportError(f"there is no standard example for its {model.main_input_name}. {_REMEDY}")
