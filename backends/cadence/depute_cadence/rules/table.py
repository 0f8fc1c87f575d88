"""The table, and what several kinds of rule share."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.partitioners import Operand, RuleTable
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.steps import Window

aten = torch.ops.aten
rules = RuleTable(Emitter)


def pair(numbers: Any, dims: int, unused: int) -> tuple[int, int]:
    """A setting for the height and the width. One dim is a width."""
    given = [numbers] if isinstance(numbers, int) else list(numbers)
    return (unused, given[0]) if dims == 1 else (given[0], given[-1])


def channels_last(x: Operand, dims: int) -> list[int]:
    channel = x.rank - dims - 1
    return [*range(channel), *range(channel + 1, x.rank), channel]


def window(
    shape: Sequence[int],
    result: Operand,
    dims: int,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    groups: int = 1,
) -> Window:
    def image(sizes: Sequence[int]) -> tuple[int, ...]:
        return (*pair(sizes[-dims:], dims, 1), sizes[-dims - 1])

    steps = *pair(kernel, dims, 1), *pair(stride, dims, 1), *pair(dilation, dims, 1)
    sizes = math.prod(shape[: -dims - 1]), *image(shape), *image(result.shape)
    return checked(Window(*sizes, *steps, groups, *pair(padding, dims, 0)))  # type: ignore[call-arg]


def checked(w: Window) -> Window:
    reaches = w.out_height * w.stride_y, w.out_width * w.stride_x, w.pad_top, w.pad_left
    if max(*reaches, w.height * w.dilation_y, w.width * w.dilation_x, w.height * w.width) > 2**23:
        raise Unsupported("a side of its image, or its window, has over 2^23 elements")
    return w


def floats_of(x: Operand | None, what: str, absent: float, count: int) -> torch.Tensor:
    """A constant's real values, whether it is quantized or not."""
    if x is None:
        return torch.full((count,), absent, dtype=torch.float64)
    q = x.quantization
    if x.constant is None or (q and not (q.is_per_tensor or q.scale.numel() == count)):
        raise Unsupported(f"its {what} is not a constant, or is quantized in blocks")
    values = x.constant.detach().double().flatten()
    if q:
        zero, scale = (torch.as_tensor(n, dtype=torch.float64) for n in (q.zero_point, q.scale))
        values = (values - zero.flatten()) * scale.flatten()
    return values
