"""Tensors whose dims are stored in another order than PyTorch's, such as channels last.

A permute then only renames dims. Data moves only when an op needs another order, so a tensor stays
channels last from one convolution to the next.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from depute.plugins import Unsupported

_Self = TypeVar("_Self", bound="Reordered")


class Reordered:
    """A mixin for a backend's tensor dataclass, which must define `order` and `stored_shape`."""

    # PyTorch's dim for each axis in memory.
    order: tuple[int, ...]

    @property
    def stored_shape(self) -> Sequence[Any]:
        """The sizes of the axes in memory."""
        raise NotImplementedError

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The sizes in PyTorch's order."""
        return tuple(self.stored_shape[self.axis(dim)] for dim in range(self.rank))

    def axis(self, dim: int) -> int:
        """Return the axis in memory of one of PyTorch's dims."""
        if not self.rank:
            raise Unsupported("the tensor has no dims")
        return self.order.index(dim % self.rank)

    def permuted(self: _Self, dims: Sequence[int]) -> _Self:
        """Return the result of a permute, which shares this value's memory."""
        places = [dim % self.rank for dim in dims]
        order = tuple(map(places.index, self.order))
        return dataclasses.replace(self, order=order)  # type: ignore[type-var]

    def order_as(self, shape: Sequence[Any]) -> tuple[int, ...] | None:
        """Return the `order` after a reshape to `shape`, or None unless only size-1 dims change."""
        current = self.shape
        old, new = ([dim for dim, n in enumerate(sizes) if n != 1] for sizes in (current, shape))
        if [current[dim] for dim in old] != [shape[dim] for dim in new]:
            return None
        placed = (new[old.index(dim)] for dim in self.order if dim in old)
        return tuple(next(placed) if dim in new else dim for dim in range(len(shape)))
