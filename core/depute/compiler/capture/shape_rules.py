"""Output shape rules that replace PyTorch's, which branch on sizes and so add needless guards."""

import sys
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from depute.graph.guards import Guards

aten = torch.ops.aten


def clamped_slice(
    guards: Guards, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> tuple[Any, ...]:
    """Arguments for an equivalent slice whose start and end are in range at every input size.

    Otherwise PyTorch adds a guard on whether they need clamping. For `x[:8]` with 4 to 20 rows, for
    example, the end becomes `min(8, rows)`.
    """
    given = x, dim, start, end, step
    size = x.shape[dim] if -x.dim() <= dim < x.dim() else None
    numbers = [n for n in (size, start, end) if isinstance(n, torch.SymInt)]
    # Leave an unbounded size alone, since PyTorch's guard on it may be what gives it a bound.
    if size is None or not numbers or not all(map(guards.is_bounded, numbers)):
        return given
    first = 0 if start is None else _position(guards, start, size)
    is_open = end is None or (isinstance(end, int) and end == sys.maxsize)
    last = size if is_open else _position(guards, end, size)
    if first is None or last is None:
        return given
    if not _is_settled(guards, first < 0) or not _is_settled(guards, first > size):
        start = first = _larger(guards, _smaller(guards, first, size), 0)
    if not _is_settled(guards, last < 0) or not _is_settled(guards, last > size):
        end = last = _larger(guards, _smaller(guards, last, size), 0)
    if not guards.always(last >= first) and not guards.always(last <= first):
        end = _larger(guards, _smaller(guards, torch.sym_max(last, first), size), 0)
    return x, dim, start, end, step


def _position(guards: Guards, index: Any, size: Any) -> Any:
    """An index counted from the front of the dim, or None if its sign depends on the sizes."""
    if guards.always(index >= 0):
        return index
    return index + size if guards.always(index < 0) else None


def _is_settled(guards: Guards, condition: Any) -> bool:
    return guards.always(condition) or guards.always(torch.sym_not(condition))


def _smaller(guards: Guards, a: Any, b: Any) -> Any:
    return a if guards.always(a <= b) else b if guards.always(b <= a) else torch.sym_min(a, b)


def _larger(guards: Guards, a: Any, b: Any) -> Any:
    return a if guards.always(a >= b) else b if guards.always(b >= a) else torch.sym_max(a, b)


def splits_unevenly(x: Tensor, sections: Any, dim: int = 0) -> bool:
    """Whether `tensor_split` splits a dynamic dim. PyTorch would guard on `size % sections`."""
    is_valid = isinstance(sections, int) and sections > 0 and -x.dim() <= dim < x.dim()
    return is_valid and isinstance(x.shape[dim], torch.SymInt)


def tensor_split(x: Tensor, sections: int, dim: int = 0) -> list[Tensor]:
    """The same views as PyTorch's. The first `size % sections` are longer by one."""
    sizes = [(x.shape[dim] + sections - 1 - i) // sections for i in range(sections)]
    return list(aten.split_with_sizes.default(x, sizes, dim))


def pooled_size(
    guards: Guards,
    size: Any,
    kernel: int,
    before: int,
    after: int,
    stride: int,
    dilation: int,
    ceil_mode: bool,
) -> Any:
    """The number of windows along one dim, given the padding before and after it."""
    span = size + before + after - dilation * (kernel - 1) - 1
    if not ceil_mode:
        return span // stride + 1
    # A window that would start in the padding at the end is left out.
    return _smaller(guards, (span + stride - 1) // stride, (size + before - 1) // stride) + 1


def _recurrent(rows: Any, x: Tensor, hx: Any, bidirectional: bool) -> tuple[Tensor, ...]:
    state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
    output = x.new_empty(*rows, (1 + bidirectional) * state[0].shape[2])
    return output, *(part.new_empty(part.shape) for part in state)


def _padded(x: Tensor, hx: Any, *options: Any) -> tuple[Tensor, ...]:
    *_, bidirectional, _batch_first = options
    return _recurrent(x.shape[:2], x, hx, bidirectional)


def _packed(data: Tensor, _batch_sizes: Tensor, hx: Any, *options: Any) -> tuple[Tensor, ...]:
    return _recurrent(data.shape[:1], data, hx, bidirectional=options[-1])


# Shape rules for recurrent ops. Each returns empty tensors with the shapes of the op's results.
RECURRENT = {
    op: rule
    for network in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
    for op, rule in ((network.input, _padded), (network.data, _packed))
}


def floor_divide(original: Any, size: Any, divisor: Any) -> Any:
    """`size // divisor`, as Python computes it.

    The float 1.6 is slightly more than 8/5, so `8 // 1.6` is 4. Tracing rounds the quotient before
    taking its floor, and gets 5.
    """
    if not isinstance(divisor, float) or not 1e-3 <= divisor <= 1e9:
        return original(size, divisor)
    ratio = Fraction(divisor).limit_denominator(10_000)
    if float(ratio) != divisor or ratio == divisor:
        return original(size, divisor)
    # An exact multiple of `ratio` falls just short of a multiple of the divisor, or just past it.
    # `shortfall` is -1 if it falls short, and otherwise 0.
    shortfall = (-size if ratio < divisor else size) // 2**40
    return torch.sym_float((size * ratio.denominator + shortfall) // ratio.numerator)
