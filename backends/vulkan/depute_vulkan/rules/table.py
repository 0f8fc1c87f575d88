"""The rule table, the wrapper around every rule, and the choice of invocations per row."""

import functools
from typing import Any

from depute.graph import max_size
from depute.partitioners import Invocation, Operand, RuleTable
from depute_vulkan.builder import VulkanBuilder, check_form
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.schema import BYTES

rules = RuleTable(VulkanBuilder)


def _lower(g: Emitter, call: Invocation, takes_bytes: bool = False) -> Any:
    """Run a rule, and give its result the node's shape.

    A float rule receives Values. A quantized rule receives Operands, which also carry the scales.
    """
    takes_bytes |= call.is_quantized
    for operand in (*g.used_results(), *(x for x in g.operands if x.dtype in BYTES)):
        check_form(operand, takes_bytes)
    g.handles = frozenset({g.node.meta.get("debug_handle")} - {None})
    g.needs_fp32 = "needs_fp32" in g.node.meta
    values = call.run() if call.is_quantized else call.run(lambda x: x.value)
    return g.map_results(functools.partial(_as_result, g), values)


rule = rules.decorator(_lower)


def _as_result(g: Emitter, made: Value, result: Operand) -> Value:
    value = Value(made.term, result.shape, result.dtype, made.handles | g.handles)
    # Store a value with several users, or each user would evaluate its formula again.
    if len(result.node.users) > 1 and not value.is_uniform:
        g.view(value)
    return value


def lanes_for(length: Any, contiguous: bool) -> int:
    """Choose how many shader invocations share the work on a row. Strided rows get fewer."""
    share = max_size(length) // (4 if contiguous else 128)
    return 64 if share >= 64 else 8 if share >= 8 else 1
