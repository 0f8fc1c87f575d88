"""Gathers and scatters."""

import functools
import math
from typing import Any

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml import compression
from depute_coreml.builder import INT32, MilBuilder
from depute_coreml.rules.elementwise import promoted
from depute_coreml.rules.table import rule


def _gather(g: MilBuilder, var: Any, indices: Any, dim: int) -> Any:
    picked = g.emit("gather", x=var, indices=indices, axis=dim % var.rank)
    # A rank-0 index has the shape [1] in this backend, so remove that dim from the result.
    return picked if picked.rank == g.result.rank else g.reshape(picked, g.result.shape)


@rule("embedding")
def embedding(g: MilBuilder, table: Operand, indices: Operand, *_: Any) -> Any:
    return _gather(g, compression.weight(g, table), g.indices(indices), 0)


@rule("index_select")
def index_select(g: MilBuilder, x: Operand, dim: int, indices: Operand) -> Any:
    return _gather(g, g.get(x), g.indices(indices), dim)


def _from_start(g: MilBuilder, indices: Operand, size: Any) -> Any:
    """Add `size` to negative indices. PyTorch counts them from the end, but Core ML does not."""

    def make() -> Any:
        var = g.indices(indices)
        if indices.constant is not None and indices.constant.min() >= 0:
            return var
        moved = g.emit("add", x=var, y=g.get(size, INT32))
        return g.emit("select", cond=g.emit("less", x=var, y=0), a=moved, b=var)

    return g.once((indices.node, "from start", size), make)


def _indexed(indices: list[Operand | None]) -> dict[int, Operand]:
    used = {dim: index for dim, index in enumerate(indices) if index is not None}
    if max(used) - min(used) >= len(used):
        raise Unsupported(f"the dimensions that it indexes, {list(used)}, are not neighbours")
    return used


@rule("index.Tensor")
def index(g: MilBuilder, x: Operand, indices: list[Operand | None]) -> Any:
    used, var = _indexed(indices), g.get(x)
    first, *others = used
    flat = _from_start(g, used[first], x.shape[first])
    for dim in others:
        rows = g.emit("mul", x=flat, y=g.get(x.shape[dim], INT32))
        flat = g.emit("add", x=rows, y=_from_start(g, used[dim], x.shape[dim]))
    if others:
        merged = math.prod(x.shape[dim] for dim in used)
        var = g.reshape(var, (*x.shape[:first], merged, *x.shape[first + len(used) :]))
    return _gather(g, var, flat, first)


@rule("index_put")
def index_put(g: MilBuilder, x: Operand, indices: Any, values: Operand, accumulate: bool) -> Any:
    (dim, places), *others = _indexed(indices).items()
    if others or places.rank != 1 or values.rank > x.rank:
        raise Unsupported(f"its indices are {indices}; only one list of positions works")
    shape = (*x.shape[:dim], *places.shape, *x.shape[dim + 1 :])
    return g.emit(
        "scatter",
        data=x,
        indices=_from_start(g, places, x.shape[dim]),
        updates=g.broadcast(promoted(g, values), values.shape, shape),
        axis=dim,
        mode="add" if accumulate else "update",
    )


def _scatter(
    op: str, mode: str, g: MilBuilder, x: Operand, dim: int, at: Operand, y: Operand
) -> Any:
    if op != "scatter":
        _require_alike(x, at, dim, y.shape == at.shape)
    axis = dim % (x.rank or 1)
    return g.emit(op, data=x, indices=g.indices(at), updates=y, axis=axis, mode=mode)


rule("index_copy")(functools.partial(_scatter, "scatter", "update"))
rule("index_add")(functools.partial(_scatter, "scatter", "add"))
rule("scatter.src")(functools.partial(_scatter, "scatter_along_axis", "update"))
rule("scatter_add")(functools.partial(_scatter, "scatter_along_axis", "add"))


def _require_alike(x: Operand, indices: Operand, dim: int, holds: bool = True) -> None:
    others = [axis for axis in range(x.rank) if axis != dim % x.rank]
    if not holds or any(x.shape[axis] != indices.shape[axis] for axis in others):
        raise Unsupported(f"its indices, {indices}, cover only a part of its other dimensions")


@rule("gather")
def gather(g: MilBuilder, x: Operand, dim: int, indices: Operand) -> Any:
    _require_alike(x, indices, dim)
    return g.emit("gather_along_axis", x=x, indices=g.indices(indices), axis=dim % (x.rank or 1))
