"""A partition as a list of instructions, each a kernel call on int8 buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

MAX_RANK = 6


@dataclass(eq=False)
class Buffer:
    size: int
    data: np.ndarray | None = None
    # If this is an input or output of the partition: its index, counting the inputs first.
    port: int | None = None

    @property
    def is_temporary(self) -> bool:
        return self.data is None and self.port is None


@dataclass(frozen=True, eq=False)
class Value:
    """A strided view of a buffer: a transpose or a slice is free until a kernel needs a copy."""

    buffer: Buffer
    # A meta tensor, which holds the view's sizes, strides and offset.
    view: torch.Tensor
    # If this value is a zero-padded copy: the original, and the padding before each dim.
    unpadded: "tuple[Value, Sequence[int]] | None" = None

    @classmethod
    def of(cls, buffer: Buffer, shape: Sequence[int], order: Sequence[int] = ()) -> "Value":
        """View a whole buffer, with its dims stored in `order`, outermost first."""
        order = order or range(len(shape))
        return cls(buffer, torch.empty_permuted(shape, tuple(order), device="meta"))

    def seen_as(self, view: torch.Tensor) -> "Value":
        return Value(self.buffer, view)

    @property
    def order(self) -> list[int]:
        return sorted(range(self.view.dim()), key=lambda dim: -self.view.stride(dim))

    def is_dense(self, order: Sequence[int]) -> bool:
        return self.view.permute(tuple(order)).is_contiguous()

    @property
    def is_whole(self) -> bool:
        return self.view.numel() == self.buffer.size and self.is_dense(self.order)


class Window(NamedTuple):
    batch: int
    in_height: int
    in_width: int
    in_channels: int
    out_height: int
    out_width: int
    out_channels: int
    height: int
    width: int
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    groups: int = 1
    pad_top: int = 0
    pad_left: int = 0
    divisor: int = 0


class Matrix(NamedTuple):
    batch: int
    rows: int
    k: int
    columns: int = 1


@dataclass(eq=False)
class Instruction:
    """One kernel call. `table` holds its constant parameters."""

    kind: str
    out: Value
    x: Value
    y: Value | None = None
    table: np.ndarray | None = None
    scratch: Value | None = None
    # `shape` is None for copy, add and mul, which accept operands with any strides. All other
    # instructions need dense operands.
    shape: Window | Matrix | None = None
    x_zero: int = 0
    y_zero: int = 0
    out_zero: int = 0
    low: int = -128
    high: int = 127
    # The debug handles of the graph nodes that the instruction implements.
    handles: list[int] = field(default_factory=list)

    @property
    def reads(self) -> list[Buffer]:
        return [value.buffer for value in (self.x, self.y) if value]
