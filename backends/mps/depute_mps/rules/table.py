"""The rule table, the wrapper around every rule, and checks that many rules make."""

from collections.abc import Sequence
from typing import Any

from depute.partitioners import Invocation, RuleTable
from depute.plugins import Unsupported
from depute_mps.builder import MlxBuilder
from depute_mps.values import Size, Value

rules = RuleTable(MlxBuilder)


def finished(g: MlxBuilder, values: Any) -> Any:
    """Cast a rule's values to the dtypes of the node's results, and set their debug handle."""
    values = g.map_results(lambda x, result: x.to(g.computed_in(result.dtype)), values)
    g.label([values] if isinstance(values, Value) else list(filter(None, values)))
    return values


def _lower(g: MlxBuilder, call: Invocation) -> Any:
    """Run a rule, with its arguments converted to MLX graph Values (tensors) and Sizes."""
    return finished(g, call.rule(g, *g.lowered(call.args), **g.lowered(call.kwargs)))


rule = rules.decorator(_lower)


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
        raise Unsupported(f"MLX has this op only for floats, not for {x}")
    return x


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
