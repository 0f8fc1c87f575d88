"""Attention with a KV cache held in buffers. transformers calls it instead of its default."""

import contextvars
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depute.errors import ExportError

NAME = "depute"


class Cache(nn.Module):
    """One layer's key cache or value cache. In int8, each head has a scale for each position."""

    def __init__(self, like: Tensor, context: int, int8: bool) -> None:
        super().__init__()
        shape = (*like.shape[:2], context, like.shape[3])
        self.register_buffer("items", torch.zeros(shape, dtype=torch.int8 if int8 else like.dtype))
        self.register_buffer("scales", torch.zeros(*shape[:3], 1) if int8 else None)

    def forward(self, new: Tensor, positions: Tensor, length: Any) -> Tensor:
        if self.scales is None:
            return self.items.index_copy_(2, positions, new)
        scales = (new.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
        self.items.index_copy_(2, positions, (new / scales).round().to(torch.int8))
        self.scales.index_copy_(2, positions, scales)
        return self.items.narrow(2, 0, length) * self.scales.narrow(2, 0, length)


@dataclass
class DecoderRun:
    """The state of one forward pass. Layers claim `caches` in the order in which they run."""

    caches: nn.ModuleList
    positions: Tensor
    context: int
    int8: bool
    # How many positions of the cache attention reads.
    length: Any
    used: int = 0
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def update(self, new: Tensor) -> Tensor:
        if self.used == len(self.caches):
            self.caches.append(Cache(new, self.context, self.int8))
        self.used += 1
        return self.caches[self.used - 1](new, self.positions, self.length)

    def mask(self, window: int | None) -> Tensor:
        if window not in self.masks:
            self.masks[window] = _causal_mask(self.positions, self.length, window)
        return self.masks[window]


current: contextvars.ContextVar[DecoderRun | None] = contextvars.ContextVar("run", default=None)


def _causal_mask(positions: Tensor, length: Any, window: int | None) -> Tensor:
    queries, keys = positions[:, None], torch.arange(length)
    return (keys <= queries) & (keys > queries - window) if window else keys <= queries


def attend(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Outside a Decoder's forward pass, and in layers that are not causal, no cache is used."""
    for name in ("s_aux", "position_bias"):
        if others.get(name) is not None:
            raise ExportError(
                f"{type(layer).__name__} gives attention {name}, which the cache does not take. "
                "Export it without a cache, with depute.export or --no-cache"
            )
    if getattr(layer, "is_causal", True):
        if run := current.get():
            key, value, mask = run.update(key), run.update(value), run.mask(sliding_window)
        else:
            mask = _causal_mask(torch.arange(query.shape[2]), key.shape[2], sliding_window)
    repeats = query.shape[1] // key.shape[1]
    if softcap:
        key, value = (x.repeat_interleave(repeats, 1) for x in (key, value))
        scores = query @ key.mT * ((scaling or query.shape[-1] ** -0.5) / softcap)
        scores = scores.tanh() * softcap
        result = (scores if mask is None else scores.where(mask, -torch.inf)).softmax(-1) @ value
    else:
        result = F.scaled_dot_product_attention(
            query, key, value, mask, scale=scaling, enable_gqa=repeats > 1
        )
    return result.transpose(1, 2).contiguous(), None
