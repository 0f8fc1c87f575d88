"""Replaces rotary embeddings whose frequencies depend on the text's length by lookup tables.

With LongRoPE, a text longer than the model's original context uses other frequencies at every
position. A chunk's own positions do not show that, so the runtime first calls `set_length`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from depute.errors import ExportError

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


class _Table(nn.Module):
    """A row for each position. With LongRoPE, those for long texts follow those for short ones."""

    def __init__(self, parts: tuple[Tensor, ...]) -> None:
        super().__init__()
        table = torch.cat(parts, 1)[0]
        self._is_complex = table.is_complex()
        self.register_buffer("rows", torch.view_as_real(table) if self._is_complex else table)

    def forward(self, rows: Tensor) -> Tensor:
        found = nn.functional.embedding(rows, self.rows.flatten(1))
        found = found.unflatten(-1, self.rows.shape[1:]) if self.rows.dim() > 2 else found
        return torch.view_as_complex(found) if self._is_complex else found


class _Tables(nn.Module):
    """Stands in for a rotary module, which returns cos and sin, or one complex tensor."""

    def __init__(self, rotary: Any, context: int, length: TextLength | None) -> None:
        super().__init__()
        counts = (length.limit, context) if length else (context,)
        self.by_layer_type = nn.ModuleDict()
        for layer_type in _rope_types(rotary):
            extra = () if layer_type is None else (layer_type,)
            parts = [rotary(torch.zeros(1), torch.arange(n)[None], *extra) for n in counts]
            self._is_single = isinstance(parts[0], Tensor)
            results = [parts] if self._is_single else zip(*parts, strict=True)
            self.by_layer_type[layer_type or "all"] = nn.ModuleList(
                _Table(tuple(x)) for x in results
            )
        # The tuple avoids registering a submodule, which would give its buffer a second name.
        self._length = (length,)

    def forward(self, x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Any:
        (length,) = self._length
        # A multimodal RoPE has a position for each axis of an image. In text, they are all equal.
        positions = position_ids[0] if position_ids.dim() == 3 else position_ids
        rows = positions + length.is_long * length.limit if length else positions
        found = tuple(table(rows) for table in self.by_layer_type[layer_type or "all"])
        return found[0] if self._is_single else found


def _rope_types(module: nn.Module) -> dict[str | None, Any]:
    """Return a module's kind of RoPE for each type of layer, or for None if all have the same."""
    kinds = getattr(module, "rope_type", None)
    return kinds if isinstance(kinds, dict) else {None: kinds}


def longrope_limits(config: Any) -> set[int]:
    """Return the lengths past which LongRoPE changes its frequencies."""
    rope = getattr(config, "rope_parameters", None) or {}
    # A model may have one set of RoPE parameters for each type of layer.
    sets = [x for x in (rope, *rope.values()) if isinstance(x, dict)]
    return {x["original_max_position_embeddings"] for x in sets if x.get("rope_type") == "longrope"}


def use_tables(model: Any, context: int) -> TextLength | None:
    """Replace length-dependent rotary modules. Returns None if one set of frequencies suffices."""
    config = model.config.get_text_config(decoder=True)
    limits = sorted(limit for limit in longrope_limits(config) if limit < context)
    if len(limits) > 1:
        raise ExportError(
            f"the model's layers change their LongRoPE frequencies at the lengths {limits}, but a "
            f"file has only one such length. Give a context of at most {limits[1]}"
        )
    length = TextLength(limits[0]) if limits else None
    for name, module in list(model.named_modules()):
        if any(kind in _VARYING for kind in _rope_types(module).values()):
            model.set_submodule(name, _Tables(module, context, length))
    return length
