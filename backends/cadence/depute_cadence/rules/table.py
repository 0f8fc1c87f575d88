"""The rule table, and the helpers for windows and constants that several rules use."""

import torch

from depute import graph
from depute.partitioners import Operand, RuleTable
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.instructions import Window

aten = torch.ops.aten
rules = RuleTable(Emitter)


def channels_last(x: Operand, dims: int) -> list[int]:
    channel = x.rank - dims - 1
    return [*range(channel), *range(channel + 1, x.rank), channel]


def window(given: graph.Window) -> Window:
    w = given.as_2d()
    (batch, channels, *sides), (_, count, *result_sides) = w.input_shape, w.result_shape
    sizes = batch, *sides, channels, *result_sides, count
    return checked(Window(*sizes, *w.kernel, *w.stride, *w.dilation, w.groups, *w.before))  # type: ignore[call-arg]


def checked(w: Window) -> Window:
    reaches = w.out_height * w.stride_y, w.out_width * w.stride_x, w.pad_top, w.pad_left
    if max(*reaches, w.height * w.dilation_y, w.width * w.dilation_x, w.height * w.width) > 2**23:
        raise Unsupported("a side of its image, or its window, has over 2^23 elements")
    return w


def floats_of(x: Operand | None, what: str, absent: float, count: int) -> torch.Tensor:
    """Return a constant's dequantized values, or `count` copies of `absent` if it is None."""
    if x is None:
        return torch.full((count,), absent, dtype=torch.float64)
    return x.reals(what).detach().double().flatten()
