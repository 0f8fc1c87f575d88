"""Reductions, scans and sorting."""

import functools
import math
from typing import Any

from depute.graph import named_dims
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml.builder import BOOL, MilBuilder
from depute_coreml.rules.elementwise import promoted
from depute_coreml.rules.table import rule


def reduce(g: MilBuilder, op: str, var: Any, dims: Any, keep: bool = True) -> Any:
    return g.emit(f"reduce_{op}", x=var, axes=named_dims(dims, var.rank), keep_dims=bool(keep))


def _plain(
    op: str, g: MilBuilder, x: Operand, dims: Any = None, keep: bool = False, dtype: Any = None
) -> Any:
    return reduce(g, op, promoted(g, x), dims, keep)


for _op, _names in {
    "sum": "sum sum.dim_IntList",
    "mean": "mean mean.dim",
    "prod": "prod prod.dim_int",
    "max": "max amax",
    "min": "min amin",
}.items():
    rule(_names)(functools.partial(_plain, _op))


def _truth(op: str, g: MilBuilder, x: Operand, dims: Any = None, keep: bool = False) -> Any:
    if dims in ([], ()):
        return g.get(x, BOOL)
    return g.cast(reduce(g, op, g.cast(g.get(x, BOOL), g.real), dims, keep), BOOL)


def _position(op: str, g: MilBuilder, x: Operand, dim: int | None, keep: bool) -> Any:
    var = g.get(x) if dim is not None else g.reshape(g.get(x), [-1])
    found = g.emit(f"reduce_arg{op}", x=var, axis=(dim or 0) % var.rank, keep_dims=keep)
    return found if dim is not None else g.reshape(found, g.result.shape)


def _extreme(op: str, g: MilBuilder, x: Operand, dim: int, keep: bool) -> Any:
    return reduce(g, op, g.get(x), dim, keep), _position(op, g, x, dim, keep)


for _op, _name in (("max", "any"), ("min", "all")):
    rule(f"{_name} {_name}.dim {_name}.dims")(functools.partial(_truth, _op))
    rule(f"arg{_op}", indices=True)(functools.partial(_position, _op))
    rule(f"{_op}.dim", indices=True)(functools.partial(_extreme, _op))


@rule("topk", indices=True)
def topk(g: MilBuilder, x: Operand, k: int, dim: int, largest: bool, sorted: bool) -> Any:
    return g.emit("topk", x=x, k=int(k), axis=dim % (x.rank or 1), ascending=not largest)


@rule("sort", indices=True)
def sort(g: MilBuilder, x: Operand, dim: int, descending: bool) -> Any:
    return topk(g, x, (x.shape or (1,))[dim], dim, descending, True)


@rule("cumsum")
def cumsum(g: MilBuilder, x: Operand, dim: int, *, dtype: Any) -> Any:
    return g.emit("cumsum", x=promoted(g, x), axis=dim % (x.rank or 1))


@rule("linalg_vector_norm", precise=True)
def norm(g: MilBuilder, x: Operand, order: Any, dims: Any, keep: bool, *, dtype: Any) -> Any:
    if order not in (1, 2):
        raise Unsupported(f"its order is {order}; Core ML has 1 and 2")
    return reduce(g, f"l{int(order)}_norm", g.get(x), dims, keep)


@rule("var.correction", derived="var.dim", precise=True)
def variance(g: MilBuilder, x: Operand, dims: Any, *, correction: Any, keepdim: bool) -> Any:
    count = math.prod(int((x.shape or (1,))[dim]) for dim in dims or range(x.rank))
    if (free := count - (1 if correction is None else correction)) <= 0:
        raise Unsupported(f"its {count} values leave no degree of freedom")
    centred = g.emit("sub", x=x, y=reduce(g, "mean", g.get(x), dims))
    squares = reduce(g, "sum", g.emit("square", x=centred), dims, keepdim)
    return g.emit("real_div", x=squares, y=float(free))


@rule("softmax.int _softmax")
def softmax(g: MilBuilder, x: Operand, dim: int, dtype: Any) -> Any:
    return g.emit("softmax", x=promoted(g, x), axis=dim % (x.rank or 1))


@rule("log_softmax.int _log_softmax", precise=True)
def log_softmax(g: MilBuilder, x: Operand, dim: int, dtype: Any) -> Any:
    shifted = g.emit("sub", x=promoted(g, x), y=reduce(g, "max", promoted(g, x), dim))
    total = reduce(g, "sum", g.emit("exp", x=shifted), dim)
    return g.emit("sub", x=shifted, y=g.emit("log", x=total, epsilon=0.0))
