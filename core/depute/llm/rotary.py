"""Rotary embeddings whose frequencies depend on the text's length, as tables.

With LongRoPE, a text past the model's original length has other frequencies at every position. A
chunk cannot tell that from its own positions, so the runner first says how long the text is.
"""

from typing import Any

import torch
from torch import Tensor, nn

_VARYING = ("longrope", "dynamic")


class TextLength(nn.Module):
    """Whether the text is longer than `limit`. The file's method `set_length` calls it."""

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
    """A rotary module's results for a short text, followed by those for a long one."""

    def __init__(self, rotary: nn.Module, context: int, length: TextLength | None) -> None:
        super().__init__()
        counts = (length.limit, context) if length else (context,)
        parts = [rotary(torch.zeros(1), torch.arange(count)[None]) for count in counts]
        for name, tables in zip(("cos", "sin"), zip(*parts, strict=True), strict=True):
            self.register_buffer(name, torch.cat(tables, 1)[0])
        # In a tuple, so that the buffer has only its name in the decoder's state.
        self._length = (length,)

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        (length,) = self._length
        rows = position_ids + length.is_long * length.limit if length else position_ids
        return nn.functional.embedding(rows, self.cos), nn.functional.embedding(rows, self.sin)


def use_tables(model: Any, context: int) -> TextLength | None:
    """Replace such modules in place. Returns None if the context has one set of frequencies."""
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    limit = rope.get("original_max_position_embeddings", context)
    length = TextLength(limit) if rope.get("rope_type") == "longrope" and limit < context else None
    for name, module in list(model.named_modules()):
        if getattr(module, "rope_type", None) in _VARYING:
            model.set_submodule(name, _Tables(module, context, length))
    return length
