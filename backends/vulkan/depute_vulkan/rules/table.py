"""The rule table, and what its rules share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from depute.partitioners import Operand, RuleTable
from depute_vulkan.builder import VulkanBuilder, check_form
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.sizes import largest

rules = RuleTable(VulkanBuilder)
Rule = TypeVar("Rule", bound=Callable[..., Any])


def rule(names: str, quantized: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule that gets Values, and whose result need only have the right elements.

    A quantized one gets Operands.
    """

    def register(lower: Rule) -> Rule:
        @functools.wraps(lower)
        def on_operands(g: Emitter, *args: Any, **kwargs: Any) -> Any:
            several = isinstance(g.result, list)
            wanted = g.result if several else [g.result]
            for result in filter(None, wanted):
                check_form(result)
            g.handles = frozenset({g.node.meta.get("debug_handle")} - {None})
            made = lower(g, *(args if quantized else _values(args)), **kwargs)
            pairs = zip(made if several else [made], wanted, strict=False)
            values = [value and result and _as_result(g, value, result) for value, result in pairs]
            return values if several else values[0]

        (rules.quantized if quantized else rules.op)(names)(on_operands)
        return lower

    return register


def _values(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return list(map(_values, x))
    return x.value if isinstance(x, Operand) else x


def _as_result(g: Emitter, made: Value, result: Operand) -> Value:
    value = Value(made.term, result.shape, result.dtype, made.handles | g.handles)
    # Otherwise each user would compute it again.
    if len(result.node.users) > 1 and not value.is_uniform:
        g.view(value)
    return value


def lanes_for(length: Any, neighbours: bool) -> int:
    """How many invocations share a row. Those of strided rows do best with a row each."""
    share = largest(length) // (4 if neighbours else 128)
    return 64 if share >= 64 else 8 if share >= 8 else 1
