"""Prepares a transformers model for export: loading, LoRA adapters and Hadamard rotations."""

import contextlib
import inspect
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from depute._torch import without_noise
from depute.errors import ExportError


@without_noise()
def import_transformers() -> Any:
    try:
        import transformers.modeling_utils  # This submodule imports torchao, which is noisy.
    except ModuleNotFoundError:
        raise ExportError("this needs the package transformers. Install it with pip") from None
    return transformers


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Turn off gradients, and hide transformers' advice about calls that the user did not make."""
    control = import_transformers().logging
    level = control.get_verbosity()
    control.set_verbosity_error()
    try:
        with without_noise(), torch.no_grad():
            yield
    finally:
        control.set_verbosity(level)


def summary(error: Exception) -> str:
    """Return an error's type and the first line of its message."""
    first_line = str(error).strip().split("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}"


@contextlib.contextmanager
def running_unchanged(model: Any) -> Iterator[None]:
    """Wrap a plain call of the user's model, so that a failure is not taken for depute's."""
    try:
        with quietly():
            yield
    except Exception as error:
        raise ExportError(
            f"{type(model).__name__} fails in transformers itself, with {summary(error)}. "
            "Check its config, and that its `generate` works"
        ) from error


def cache_argument(model: Any) -> str:
    """Return the name under which the model takes and returns its cache."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def last_logits_only(model: Any, count: int) -> Any:
    """Return a context manager in which the LM head runs on only the last `count` tokens."""

    def last(_: Any, inputs: tuple[Tensor]) -> Tensor:
        # Unlike a slice, `index_select` gives a size that the memory planner can bound by `count`.
        length = inputs[0].shape[1]
        kept = torch.sym_min(length, count)
        return (
            inputs[0][:, -1:]
            if count == 1
            else inputs[0].index_select(1, torch.arange(kept) + (length - kept))
        )

    return model.get_output_embeddings().register_forward_pre_hook(last, prepend=True)


def fetched(kind: Any, name: str | os.PathLike[str], what: str, **settings: Any) -> Any:
    try:
        return kind.from_pretrained(name, **settings)
    except Exception as error:
        first_line = str(error).strip().split("\n")[0]
        raise ExportError(f"cannot load the {what} {name}: {first_line}") from error


def is_quantized(model: nn.Module) -> bool:
    """Whether torchao quantized the model, which makes its weights Tensor subclasses."""
    return any(type(weight) is not nn.Parameter for weight in model.parameters())


def with_adapter(model: Any, adapter: str | os.PathLike[str]) -> Any:
    """Apply a LoRA adapter in place. It is merged into the weights unless they are quantized."""
    try:
        import peft
    except ModuleNotFoundError:
        raise ExportError("an adapter needs the package peft. Install it with pip") from None
    is_float = not is_quantized(model)
    try:
        adapted = peft.PeftModel.from_pretrained(model, adapter)
    except Exception as error:
        raise ExportError(f"cannot load the adapter {adapter}: {error}") from error
    return adapted.merge_and_unload() if is_float else adapted.get_base_model()


def use_linears(model: nn.Module) -> None:
    """Replace GPT-2's Conv1D, a transposed linear layer that no quantizer knows, by nn.Linear."""
    from transformers.pytorch_utils import Conv1D

    for name, layer in list(model.named_modules()):
        if type(layer) is Conv1D:
            linear = nn.Linear(*layer.weight.shape, device="meta")
            linear.weight, linear.bias = nn.Parameter(layer.weight.T.contiguous()), layer.bias
            model.set_submodule(name, linear)


class Hadamard(nn.Module):
    """The orthonormal Walsh-Hadamard transform, as two small matmuls that any backend supports."""

    def __init__(self, size: int) -> None:
        super().__init__()
        bits = int(math.log2(size))
        for name, order in (("rows", bits // 2), ("columns", bits - bits // 2)):
            matrix = torch.ones(1, 1)
            for _ in range(order):
                matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
            self.register_buffer(name, matrix / math.sqrt(len(matrix)))

    def forward(self, x: Tensor) -> Tensor:
        square = x.unflatten(-1, (len(self.rows), len(self.columns)))
        return ((square @ self.columns).mT @ self.rows).mT.flatten(-2)


def rotate_inputs(model: nn.Module, names: Sequence[str]) -> None:
    for wanted in names:
        layers = [
            (name, layer)
            for name, layer in model.named_modules()
            if f".{name}".endswith(f".{wanted}") and hasattr(layer, "in_features")
        ]
        if not layers:
            raise ExportError(f'no linear layer is named "{wanted}". Use a name such as down_proj')
        for name, layer in layers:
            if layer.in_features.bit_count() != 1:
                raise ExportError(
                    f"{name} has {layer.in_features} inputs, but the Hadamard transform is for a "
                    "power of two. Add the checkpoint's own rotation to the model instead"
                )
            layer.rotation = Hadamard(layer.in_features)
            layer.register_forward_pre_hook(lambda layer, x: layer.rotation(x[0]))
