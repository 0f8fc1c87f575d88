"""Arguments that name dims, as PyTorch reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def named_dims(dims: int | Sequence[int] | None, rank: int) -> list[int]:
    """A reduction's dims, from the front and in order. None and [] stand for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return sorted({dim % rank for dim in listed}) if rank else []


def pad_sides(amounts: Sequence[Any], rank: int) -> list[tuple[Any, Any]]:
    """The padding before and after each dim. PyTorch lists it from the last dim, and may stop."""
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]
