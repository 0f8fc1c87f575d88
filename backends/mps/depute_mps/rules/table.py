"""The table, and what its rules share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from depute.partitioners import RuleTable
from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.values import Size, Value

aten = torch.ops.aten
rules = RuleTable(MlxBuilder)


def finished(g: MlxBuilder, made: Any) -> Any:
    """A rule's results in the dtypes that the graph wants."""
    if isinstance(made, Value):
        g.label([made := made.to(g.dtype)])
        return made
    pairs = zip(made, g.result, strict=False)
    results = [x.to(g.computed_in(wanted.dtype)) if x and wanted else None for x, wanted in pairs]
    g.label(list(filter(None, results)))
    return results


def rule(*ops: Any) -> Callable[[Any], Any]:
    """Register a function that takes Values and Sizes. Ops are overloads, or names of them."""

    def register(function: Any) -> Any:
        @functools.wraps(function)
        def lower(g: MlxBuilder, *args: Any, **kwargs: Any) -> Any:
            return finished(g, function(g, *g.lowered(args), **g.lowered(kwargs)))

        rules.op(*ops)(lower)
        return function

    return register


def op_of(g: MlxBuilder) -> str:
    """Such as "add"."""
    return str(g.node.target).split(".")[1]


def axis_of(x: Value, dim: int) -> int:
    if x.rank == 0:
        raise Unsupported("it works along a dim of a tensor that has none")
    return dim % x.rank


def static(sizes: Sequence[Any], what: str) -> list[int]:
    if any(isinstance(size, Size) for size in sizes):
        raise Unsupported(f"{what} must be known at export")
    return list(sizes)


def floating(x: Value) -> Value:
    if not x.dtype.is_floating_point:
        raise Unsupported(f"MLX has it only for floats, not for {x}")
    return x


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
