"""Presents a decoder's buffers to a model as transformers' cache, for one forward pass."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache

from depute._torch import pytree
from depute.llm.routes import Recurrence, Route
from depute.llm.state import Run

_KINDS = ("conv_states", "recurrent_states")


def _slots(cache: Any) -> Iterator[tuple[str, Any, str, int]]:
    """Yield (name, layer, kind, index) for each cache slot that may hold recurrent state."""
    for number, layer in enumerate(cache.layers):
        for kind in _KINDS:
            for index in getattr(layer, kind, ()):
                yield f"{kind}_{number}_{index}", layer, kind, index


def has_recurrent_layers(config: Any) -> bool:
    return not config.is_encoder_decoder and any(_slots(DynamicCache(config=config)))


def recurrent_state(cache: Any) -> dict[str, Tensor]:
    """Return the convolution windows and recurrent states that a cache holds."""
    found = {name: getattr(layer, kind)[index] for name, layer, kind, index in _slots(cache)}
    return {name: tensor for name, tensor in found.items() if tensor is not None}


def is_standard(cache: Any) -> bool:
    """Whether a model's cache is one whose layers hold all of its state."""
    return type(cache) in (DynamicCache, EncoderDecoderCache)


def holds_other_state(cache: Any) -> bool:
    """Whether a cache holds tensors that depute does not keep, such as a sparse index's keys."""
    known = ("keys", "values", *_KINDS)
    layers = (vars(layer) for layer in getattr(cache, "layers", ()))
    others = pytree.tree_leaves([[own[name] for name in own.keys() - known] for own in layers])
    return any(isinstance(x, Tensor) and x.dim() > 1 for x in others)


class RunCache(DynamicCache):
    """A transformers cache that is backed by the decoder's buffers.

    The model works on a copy of the recurrent state, and `commit` writes that copy back.
    """

    def __init__(self, config: Any, run: Run, route: Route) -> None:
        super().__init__(config=config)
        self._run, self._route = run, route
        buffers = dict(run.state.recurrent.named_buffers())
        for name, layer, kind, index in _slots(self):
            if name not in buffers:
                continue
            # A text that starts at position 0 has no history, which is the same as zeros.
            getattr(layer, kind)[index] = torch.where(run.positions[0] == 0, 0, buffers[name])
            getattr(layer, f"is_{kind}_initialized")[index] = True
            layer.has_previous_state[index] = True
            layer.cumulative_length_linear = run.positions[0].clone()
            if kind == "conv_states":
                layer.conv_kernel_size[index] = buffers[name].shape[-1]

    def commit(self) -> None:
        for name, tensor in recurrent_state(self).items():
            self._run.state.recurrent.get_buffer(name).copy_(tensor)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self._route.own_attention:
            return keys, values  # depute's attention function stores them in the KV buffers.
        count = self._run.rows_read(None, skips_masked=False)
        return self._run.update(keys, None, count), self._run.update(values, None, count)

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        run = self._run
        if self._route.own_attention and not run.state.static:
            # Tracing knows the bounds of a size, so the model may slice its biases by this one.
            return run.length - run.positions.shape[0]
        return run.positions[0]

    def get_mask_sizes(self, query_length: Any, layer_idx: int) -> tuple[Any, int]:
        count = self._run.rows_read(None, skips_masked=not self._route.own_attention)
        return self._run.state.context if count is None else count, 0

    @property
    def is_compileable(self) -> bool:
        """True tells transformers that keys past the text may be present, and need a mask."""
        return True

    def get_conv_state(self, layer_idx: int, state_idx: int = 0) -> Tensor | None:
        """Returning None makes a layer take its multi-token path, not its single-token path."""
        if self._route.recurrence is Recurrence.ANY_LENGTH:
            return None
        return super().get_conv_state(layer_idx, state_idx)

    def get_recurrent_states_to_keep(self, layer_idx: int | None = None) -> int:
        """Asking a layer to keep every token's state makes it run the tokens one at a time."""
        return len(self._run.positions) if self._route.recurrence is Recurrence.STEPS else 0
