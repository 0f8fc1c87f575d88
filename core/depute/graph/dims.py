"""PyTorch's conventions for dims, padding and broadcasting."""

from collections.abc import Sequence
from typing import Any


def named_dims(dims: int | Sequence[int] | None, rank: int) -> list[int]:
    """Return a reduction's dims, sorted and not negative. None and [] mean every dim."""
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return sorted({dim % rank for dim in listed}) if rank else []


def pad_sides(amounts: Sequence[Any], rank: int) -> list[tuple[Any, Any]]:
    """Return (before, after) for every dim, from PyTorch's list that starts at the last dim."""
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


def broadcast_shape(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    """Return the shape that these shapes, which must be compatible, broadcast to."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)
