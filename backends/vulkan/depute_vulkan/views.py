"""Memory on the device, and strided views of it. Shaders read and write any view in place."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depute_vulkan.sizes import Shape, alignment


@dataclass(eq=False)
class Storage:
    dtype: torch.dtype
    # The upper bound on the number of elements.
    count: int
    # A weight, or a mutable buffer's initial value, in any dtype and strides.
    data: torch.Tensor | None = None
    # A mutable buffer's name.
    state: str = ""
    # A texture's width, height and depth.
    extent: tuple[int, ...] = ()

    @property
    def size_in_bytes(self) -> int:
        return self.count * (4 if self.dtype.itemsize == 1 else self.dtype.itemsize)

    def texture(self, extent: tuple[int, ...]) -> "Storage":
        """Return a texture to write along with this storage: fp16 if this is fp16, else fp32."""
        dtype = torch.float16 if self.dtype == torch.float16 else torch.float32
        return Storage(dtype, 0, extent=extent)


def _strides(shape: Shape, innermost: Any = 1) -> list[Any]:
    strides = [innermost]
    for size in reversed(shape[1:]):
        strides.append(strides[-1] * size)
    return strides[::-1] if shape else []


@dataclass(frozen=True)
class View:
    """A strided view. With no storage, each element equals its own address, as in an `arange`."""

    storage: Storage | None
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0

    @staticmethod
    def dense(storage: Storage | None, shape: Shape) -> "View":
        return View(storage, tuple(shape), tuple(_strides(shape)))

    def strided(self, shape: Shape, strides: Shape) -> "View":
        return View(self.storage, tuple(shape), tuple(strides), self.offset)

    def picked(self, dims: Sequence[int]) -> "View":
        """Keep these dims, in this order. A dim that is left out is fixed at index 0."""
        return self.strided([self.shape[d] for d in dims], [self.strides[d] for d in dims])

    def transposed(self) -> "View":
        """Swap the last two dims."""
        return self.picked([*range(len(self.shape) - 2), -1, -2])

    def has_quads(self, dim: int, quads: int = 1) -> bool:
        """Whether `dim` is contiguous and always starts at a multiple of `4 * quads` elements."""
        others = [
            d for d, size in enumerate(self.shape) if d != dim % len(self.shape) and size != 1
        ]
        starts = [self.offset, *(self.strides[d] for d in others)]
        return self.strides[dim] == 1 and all(alignment(start) >= 4 * quads for start in starts)

    def narrowed(self, dim: int, start: Any, size: Any, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = size, strides[dim] * step
        offset = self.offset + start * self.strides[dim]
        return dataclasses.replace(self.strided(shape, strides), offset=offset)

    def expanded(self, shape: Shape) -> "View":
        strides = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return self.strided(shape, [0] * (len(shape) - len(strides)) + strides)

    def reshaped(self, shape: Shape) -> "View | None":
        """Return the view in another shape, or None if that needs a copy."""
        if tuple(shape) == self.shape:
            return self
        left = list(shape)
        strides: list[Any] = []
        for size, stride in reversed(self._runs()[1:]):
            taken: list[Any] = []
            while math.prod(taken) != size:
                if not left:
                    return None
                taken.insert(0, left.pop())
            strides[:0] = _strides(taken, stride)
        return self.strided(shape, _strides(left, self._runs()[0][1]) + strides)

    def _runs(self) -> list[tuple[Any, Any]]:
        """Return (size, stride) pairs, with neighboring dims merged where possible."""
        runs: list[tuple[Any, Any]] = []
        for size, stride in () if 0 in self.shape else zip(self.shape, self.strides, strict=True):
            if runs and size != 1 and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        return runs or [(1, 1)]

    def walk(self) -> list[Any]:
        """Return the offset, the outermost stride, and each inner dim's size and stride."""
        (_, stride), *inner = self._runs()
        return [self.offset, stride, *(number for run in inner for number in run)]

    @property
    def is_dense(self) -> bool:
        """Whether the view is contiguous and starts at the beginning of its storage."""
        return self.storage is not None and self.walk() == [0, 1]
