"""Reductions, scans, softmax and norms: ops that work along rows."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, max_size, named_dims
from depute.partitioners import Norm, affine_terms
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term, op
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.elementwise import binary
from depute_vulkan.rules.movement import permuted
from depute_vulkan.rules.table import lanes_for, rule
from depute_vulkan.sizes import float_bits

# These modes are numbered as in shaders/lanes.glsl and shaders/normalize.comp.
Reduction = enum.IntEnum("Reduction", "SUM PRODUCT MAX MIN ARGMAX ARGMIN", start=0)
NormMode = enum.IntEnum("NormMode", "SOFTMAX ATTENTION LOG_SOFTMAX STANDARDIZE RMS", start=0)

# A row longer than this is reduced in two passes. That spreads the work over the device, and keeps
# each invocation far from the 65,535 iterations after which some drivers end a loop.
_CHUNK = 1 << 14
# The longest row for the scan and normalize shaders, which cannot split a row into chunks.
_LONGEST = 1 << 18


class _Rows:
    """A tensor viewed as rows, each of which spans the given dims."""

    def __init__(self, g: Emitter, x: Value, dims: Sequence[int]) -> None:
        self.order = [dim for dim in range(x.rank) if dim not in dims] + list(dims)
        # Store in fp32, since the squares and exponentials that feed a sum could overflow fp16.
        self.view = g.reals(x, torch.float32).picked(self.order)
        self.width = math.prod(x.shape[dim] for dim in dims)
        self.count = math.prod(self.view.shape[: x.rank - len(dims)])
        self.lanes = lanes_for(self.width, self.view.walk()[-1] == 1)

    def mapped(self, g: Emitter, shader: str, mode: int, dtype: torch.dtype, *params: Any) -> Value:
        """Run a shader whose result has an element for each input element."""
        count = self.count * self.lanes
        kernel = Kernel(shader, [self.view], [self.lanes, mode], [self.width, *params], count)
        value = Value(Term(kernel), self.view.shape, dtype)
        return permuted(g, value, [self.order.index(dim) for dim in range(value.rank)])


def reduced(g: Emitter, x: Value, dims: Any, mode: int) -> Value:
    """Reduce over dims, and keep them with size 1."""
    dims = named_dims(dims, x.rank)
    rows, chunk, chunks = _Rows(g, x, dims), _CHUNK, 1
    if mode >= Reduction.ARGMAX:
        chunk = 4 * _LONGEST
        if max_size(rows.width) > chunk:
            raise Unsupported(f"it searches {max_size(rows.width)} elements, over {chunk}")
    elif max_size(rows.width) > chunk:
        chunks = (rows.width + chunk - 1) // chunk
    params, count = [rows.width, chunk, chunks], rows.count * chunks * rows.lanes
    term = Term(Kernel("reduce", [rows.view], [rows.lanes, mode], params, count))
    if chunks != 1:
        term = reduced(g, Value(term, (rows.count, chunks), torch.float32), 1, mode).term
    shape = tuple(1 if dim in dims else size for dim, size in enumerate(x.shape))
    return Value(term, shape, torch.int64 if mode >= Reduction.ARGMAX else torch.float32)


def _mode(g: Emitter) -> int:
    names = {"sum": "SUM", "prod": "PRODUCT", "max": "MAX", "min": "MIN"}
    return next(Reduction[mode] for name, mode in names.items() if name in base_name(g.node))


@rule("sum sum.dim_IntList prod prod.dim_int amax max amin min")
def reduce(g: Emitter, x: Value, dims: Any = None, _: bool = False, *, dtype: Any = None) -> Value:
    return reduced(g, g.cast(x, g.result.dtype), dims, _mode(g))


@rule("mean mean.dim")
def mean(
    g: Emitter, x: Value, dims: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    count = math.prod(x.shape[dim] for dim in named_dims(dims, x.rank))
    total = reduced(g, g.cast(x, g.result.dtype), dims, Reduction.SUM)
    return g.map(lambda a: a / count, total)


@rule("argmax argmin")
def position(g: Emitter, x: Value, dim: Any, keepdim: bool) -> Value:
    return reduced(g, x, dim, Reduction.ARGMAX if _mode(g) == Reduction.MAX else Reduction.ARGMIN)


@rule("max.dim min.dim")
def extreme_and_position(g: Emitter, x: Value, dim: int, keepdim: bool) -> list[Value | None]:
    values, indices = g.result
    return [values and reduced(g, x, dim, _mode(g)), indices and position(g, x, dim, keepdim)]


@rule("any any.dim any.dims all all.dim all.dims")
def any_or_all(g: Emitter, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
    x = g.cast(x, torch.bool)
    if dims in ([], ()):
        return x
    mode = Reduction.MAX if base_name(g.node) == "any" else Reduction.MIN
    found = reduced(g, g.cast(x, torch.float32), dims, mode)
    return g.map(lambda extreme: extreme > 0, found, dtype=torch.bool)


def _centred(g: Emitter, x: Value, dims: Any) -> Value:
    # The second round removes the first mean's rounding error, which outweighs a small variance.
    for _ in range(2):
        g.reals(x, torch.float32)
        centre = mean(g, x, dims)
        g.reals(centre, torch.float32)
        x = binary(g, "sub", x, centre, torch.float32)
    return x


@rule("var.correction", derived="var.dim")
def var(g: Emitter, x: Value, dims: Any, *, correction: Any, keepdim: bool) -> Value:
    count = math.prod(x.shape[dim] for dim in named_dims(dims, x.rank))
    freedom = op("max", op("sub", count, 1 if correction is None else correction), 0)
    squares = reduced(g, g.map(lambda a: a * a, _centred(g, x, dims)), dims, Reduction.SUM)
    return g.map(lambda total: total / freedom, squares)


@rule("cumsum cumprod")
def scan(g: Emitter, x: Value, dim: int, *, dtype: Any) -> Value:
    rows = _Rows(g, g.cast(x, g.result.dtype), named_dims(dim, x.rank))
    if max_size(rows.width) > _LONGEST:
        raise Unsupported(f"it runs over {max_size(rows.width)} elements, over {_LONGEST}")
    return rows.mapped(g, "scan", _mode(g), g.result.dtype)


def normalized(g: Emitter, x: Value, dims: Any, mode: int, eps: float = 0) -> Value:
    rows = _Rows(g, x, named_dims(dims, x.rank))
    if max_size(rows.width) <= _LONGEST:
        return rows.mapped(g, "normalize", mode, x.dtype, float_bits(eps))

    def statistic(value: Value) -> Value:
        g.reals(value, torch.float32)
        return value

    if mode >= NormMode.STANDARDIZE:
        x = x if mode == NormMode.RMS else _centred(g, x, dims)
        mean_square = statistic(mean(g, g.map(lambda a: a * a, x), dims))
        return g.map(lambda a, s: a / op("sqrt", s + eps), x, mean_square)
    peak = statistic(reduced(g, x, dims, Reduction.MAX))
    powers = g.map(lambda a, p: op("exp", a - p), x, peak)
    total = statistic(reduced(g, powers, dims, Reduction.SUM))

    def formula(a: Term, p: Term, t: Term) -> Term:
        share = a - p - op("log", t) if mode == NormMode.LOG_SOFTMAX else op("exp", a - p) / t
        return (
            op("where", op("eq", p, -math.inf), 0, share) if mode == NormMode.ATTENTION else share
        )

    return g.map(formula, x, peak, total)


@rule("softmax.int _softmax log_softmax.int _log_softmax _safe_softmax")
def softmax(g: Emitter, x: Value, dim: int, dtype: Any) -> Value:
    name = base_name(g.node).removeprefix("_")
    mode = NormMode.ATTENTION if name == "safe_softmax" else NormMode[name.upper()]
    return normalized(g, g.cast(x, g.result.dtype), dim, mode)


def _affine(g: Emitter, x: Value, weight: Any, bias: Any, rank: int) -> Value:
    for name, term, shape in affine_terms(weight, bias, rank):
        x = binary(g, name, x, term.reshaped(shape), x.dtype)
    return x


@rule("layer_norm rms_norm group_norm")
def norm(g: Emitter, x: Value, *args: Any) -> Value:
    n = Norm.of(g, x, args)
    mode = NormMode.STANDARDIZE if n.centered else NormMode.RMS
    if n.dims:
        return _affine(g, normalized(g, x, n.dims, mode, n.eps), n.weight, n.bias, 0)
    grouped = x.reshaped((x.shape[0], n.groups, x.shape[1] // n.groups, *x.shape[2:]))
    y = normalized(g, grouped, list(range(2, grouped.rank)), mode, n.eps)
    return _affine(g, y.reshaped(x.shape), n.weight, n.bias, x.rank)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    g: Emitter, x: Value, weight: Any, bias: Any, centre: Value, spread: Value, _: float, eps: float
) -> list[Value]:
    by_channel = (term.reshaped((*term.shape, *[1] * (x.rank - 2))) for term in (centre, spread))
    y = g.map(lambda m, v, a: (a - m) / op("sqrt", v + eps), *by_channel, x)
    return [_affine(g, y, weight, bias, x.rank)]
