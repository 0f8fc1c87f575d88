"""Reductions, scans, softmax and norms: ops that work along rows."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import named_dims
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term, op
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.elementwise import binary
from depute_vulkan.rules.movement import permuted
from depute_vulkan.rules.table import lanes_for, rule
from depute_vulkan.sizes import float_bits, largest

# As in shaders/lanes.glsl and shaders/normalize.comp.
How = enum.IntEnum("How", "SUM PRODUCT MAX MIN ARGMAX ARGMIN", start=0)
Norm = enum.IntEnum("Norm", "SOFTMAX ATTENTION LOG_SOFTMAX STANDARDIZE RMS", start=0)

# A longer row is reduced in two passes. That spreads it over the device, and keeps each invocation
# far from the 65,535 iterations after which some drivers end a loop.
_CHUNK = 1 << 14
# The longest row for the shaders that cannot split one.
_LONGEST = 1 << 18


class _Rows:
    """A tensor seen as rows, which run along some of its dims."""

    def __init__(self, g: Emitter, x: Value, dims: Sequence[int]) -> None:
        self.order = [dim for dim in range(x.rank) if dim not in dims] + list(dims)
        # Squares and exponentials on their way to a sum would overflow in float16.
        self.view = g.reals(x, torch.float32).picked(self.order)
        self.width = math.prod(x.shape[dim] for dim in dims)
        self.count = math.prod(self.view.shape[: x.rank - len(dims)])
        self.lanes = lanes_for(self.width, self.view.walk()[-1] == 1)

    def mapped(self, g: Emitter, shader: str, how: int, dtype: torch.dtype, *own: Any) -> Value:
        """Run a shader that gives a value for each element."""
        count = self.count * self.lanes
        kernel = Kernel(shader, [self.view], [self.lanes, how], [self.width, *own], count)
        value = Value(Term(kernel), self.view.shape, dtype)
        return permuted(g, value, [self.order.index(dim) for dim in range(value.rank)])


def reduced(g: Emitter, x: Value, dims: Any, how: int) -> Value:
    """The reduced dims are kept, with a size of 1."""
    dims = named_dims(dims, x.rank)
    rows, chunk, chunks = _Rows(g, x, dims), _CHUNK, 1
    if how >= How.ARGMAX:
        chunk = 4 * _LONGEST
        if largest(rows.width) > chunk:
            raise Unsupported(f"it searches {largest(rows.width)} elements, over {chunk}")
    elif largest(rows.width) > chunk:
        chunks = (rows.width + chunk - 1) // chunk
    own, count = [rows.width, chunk, chunks], rows.count * chunks * rows.lanes
    term = Term(Kernel("reduce", [rows.view], [rows.lanes, how], own, count))
    if chunks != 1:
        term = reduced(g, Value(term, (rows.count, chunks), torch.float32), 1, how).term
    shape = tuple(1 if dim in dims else size for dim, size in enumerate(x.shape))
    return Value(term, shape, torch.int64 if how >= How.ARGMAX else torch.float32)


def _in_result_dtype(g: Emitter, x: Value) -> Value:
    return g.cast(x, g.result.dtype)


@rule("sum sum.dim_IntList")
def sum_(g: Emitter, x: Value, dims: Any = None, keepdim: bool = False, *, dtype: Any) -> Value:
    return reduced(g, _in_result_dtype(g, x), dims, How.SUM)


@rule("prod prod.dim_int")
def prod(g: Emitter, x: Value, dims: Any = None, keepdim: bool = False, *, dtype: Any) -> Value:
    return reduced(g, _in_result_dtype(g, x), dims, How.PRODUCT)


@rule("mean mean.dim")
def mean(
    g: Emitter, x: Value, dims: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    count = math.prod(x.shape[dim] for dim in named_dims(dims, x.rank))
    return g.map(lambda total: total / count, reduced(g, _in_result_dtype(g, x), dims, How.SUM))


def _extreme(name: str, how: int, where: int) -> None:
    @rule(f"a{name} {name}")
    def value(g: Emitter, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
        return reduced(g, x, dims, how)

    @rule(f"arg{name}")
    def index(g: Emitter, x: Value, dim: Any, keepdim: bool) -> Value:
        return reduced(g, x, dim, where)

    @rule(f"{name}.dim")
    def both(g: Emitter, x: Value, dim: int, keepdim: bool) -> list[Value | None]:
        pairs = zip(g.result, (how, where), strict=True)
        return [wanted and reduced(g, x, dim, way) for wanted, way in pairs]


_extreme("max", How.MAX, How.ARGMAX)
_extreme("min", How.MIN, How.ARGMIN)


def _test(name: str, how: int) -> None:
    @rule(f"{name} {name}.dim {name}.dims")
    def test(g: Emitter, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
        x = g.cast(x, torch.bool)
        if dims == []:
            return x
        found = reduced(g, g.cast(x, torch.float32), dims, how)
        return g.map(lambda extreme: extreme > 0, found, dtype=torch.bool)


_test("any", How.MAX)
_test("all", How.MIN)


def _centred(g: Emitter, x: Value, dims: Any) -> Value:
    g.reals(x, torch.float32)
    centre = mean(g, x, dims)
    g.reals(centre, torch.float32)
    return binary(g, "sub", x, centre, torch.float32)


@rule("var.correction")
def var(g: Emitter, x: Value, dims: Any, *, correction: Any, keepdim: bool) -> Value:
    count = math.prod(x.shape[dim] for dim in named_dims(dims, x.rank))
    freedom = op("max", op("sub", count, 1 if correction is None else correction), 0)
    squares = reduced(g, g.map(lambda a: a * a, _centred(g, x, dims)), dims, How.SUM)
    return g.map(lambda total: total / freedom, squares)


@rule("var.dim")
def var_by_bias(g: Emitter, x: Value, dims: Any, unbiased: bool, keepdim: bool) -> Value:
    return var(g, x, dims, correction=int(unbiased), keepdim=keepdim)


def _scan(name: str, how: int) -> None:
    @rule(name)
    def scan(g: Emitter, x: Value, dim: int, *, dtype: Any) -> Value:
        rows = _Rows(g, _in_result_dtype(g, x), named_dims(dim, x.rank))
        if largest(rows.width) > _LONGEST:
            raise Unsupported(f"it runs over {largest(rows.width)} elements, over {_LONGEST}")
        return rows.mapped(g, "scan", how, g.result.dtype)


_scan("cumsum", How.SUM)
_scan("cumprod", How.PRODUCT)


def normalized(g: Emitter, x: Value, dims: Any, how: int, eps: float = 0) -> Value:
    rows = _Rows(g, x, named_dims(dims, x.rank))
    if largest(rows.width) <= _LONGEST:
        return rows.mapped(g, "normalize", how, x.dtype, float_bits(eps))

    def statistic(value: Value) -> Value:
        g.reals(value, torch.float32)
        return value

    if how >= Norm.STANDARDIZE:
        x = x if how == Norm.RMS else _centred(g, x, dims)
        spread = statistic(mean(g, g.map(lambda a: a * a, x), dims))
        return g.map(lambda a, s: a / op("sqrt", s + eps), x, spread)
    peak = statistic(reduced(g, x, dims, How.MAX))
    total = statistic(reduced(g, g.map(lambda a, p: op("exp", a - p), x, peak), dims, How.SUM))

    def formula(a: Term, p: Term, t: Term) -> Term:
        share = a - p - op("log", t) if how == Norm.LOG_SOFTMAX else op("exp", a - p) / t
        return op("where", op("eq", p, -math.inf), 0, share) if how == Norm.ATTENTION else share

    return g.map(formula, x, peak, total)


def _softmax(names: str, how: int) -> None:
    @rule(names)
    def softmax(g: Emitter, x: Value, dim: int, dtype: Any) -> Value:
        return normalized(g, _in_result_dtype(g, x), dim, how)


_softmax("softmax.int _softmax", Norm.SOFTMAX)
_softmax("log_softmax.int _log_softmax", Norm.LOG_SOFTMAX)
_softmax("_safe_softmax", Norm.ATTENTION)


def _affine(g: Emitter, x: Value, weight: Any, bias: Any, trailing: int = 0) -> Value:
    """`trailing` is the number of dims after those of the weight and the bias."""
    for name, term in (("mul", weight), ("add", bias)):
        if term is not None:
            x = binary(g, name, x, term.reshaped((*term.shape, *[1] * trailing)), x.dtype)
    return x


@rule("layer_norm")
def layer_norm(g: Emitter, x: Value, shape: Any, weight: Any, bias: Any, eps: float) -> Value:
    y = normalized(g, x, list(range(-len(shape), 0)), Norm.STANDARDIZE, eps)
    return _affine(g, y, weight, bias)


@rule("rms_norm")
def rms_norm(g: Emitter, x: Value, shape: Any, weight: Any, eps: float) -> Value:
    return _affine(g, normalized(g, x, list(range(-len(shape), 0)), Norm.RMS, eps), weight, None)


@rule("group_norm")
def group_norm(
    g: Emitter, x: Value, groups: int, weight: Any, bias: Any, eps: float, cudnn_enabled: bool
) -> Value:
    grouped = x.reshaped((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = normalized(g, grouped, list(range(2, grouped.rank)), Norm.STANDARDIZE, eps)
    return _affine(g, y.reshaped(x.shape), weight, bias, x.rank - 2)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    g: Emitter, x: Value, weight: Any, bias: Any, centre: Value, spread: Value, _: float, eps: float
) -> list[Value]:
    by_channel = (term.reshaped((*term.shape, *[1] * (x.rank - 2))) for term in (centre, spread))
    y = g.map(lambda m, v, a: (a - m) / op("sqrt", v + eps), *by_channel, x)
    return [_affine(g, y, weight, bias, x.rank - 2)]
