"""Replaces rotary embeddings whose frequencies depend on the text's length by lookup tables.

With LongRoPE, a text longer than the model's original context uses other frequencies at every
position. A chunk's own positions do not show that, so the runtime first calls `set_length`.
"""

from typing import Any

import torch
from torch import Tensor, nn

_VARYING = ("longrope", "dynamic")


class TextLength(nn.Module):
    """Stores whether the text is longer than `limit`. The exported method `set_length` calls it."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit
        self.register_buffer("is_long", torch.zeros(1, dtype=torch.int64))

    def forward(self, length: Tensor) -> Tensor:
        return self.is_long.copy_(length > self.limit).clone()

    def check(self, positions: Tensor) -> None:
        torch.ops.aten._assert_async.msg(
            (self.is_long == 1) | (positions[-1:] < self.limit),
            f"a text of over {self.limit} tokens needs set_length first, and a start at position 0",
        )


class _Tables(nn.Module):
    """Tables of cos and sin. With LongRoPE, the rows for long texts follow those for short ones."""

    def __init__(self, rotary: nn.Module, context: int, length: TextLength | None) -> None:
        super().__init__()
        counts = (length.limit, context) if length else (context,)
        parts = [rotary(torch.zeros(1), torch.arange(count)[None]) for count in counts]
        for name, tables in zip(("cos", "sin"), zip(*parts, strict=True), strict=True):
            self.register_buffer(name, torch.cat(tables, 1)[0])
        # The tuple avoids registering a submodule, which would give its buffer a second name.
        self._length = (length,)

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        (length,) = self._length
        rows = position_ids + length.is_long * length.limit if length else position_ids
        return nn.functional.embedding(rows, self.cos), nn.functional.embedding(rows, self.sin)


def use_tables(model: Any, context: int) -> TextLength | None:
    """Replace length-dependent rotary modules. Returns None if one set of frequencies suffices."""
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    limit = rope.get("original_max_position_embeddings", context)
    length = TextLength(limit) if rope.get("rope_type") == "longrope" and limit < context else None
    for name, module in list(model.named_modules()):
        if getattr(module, "rope_type", None) in _VARYING:
            model.set_submodule(name, _Tables(module, context, length))
    return length
