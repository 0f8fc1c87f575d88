"""Adds checks that fail a run in which an fp16 partition overflows.

The CPU checks the values that enter and leave the partition. An overflow shows as an infinity or a
NaN in a result. So a result is not checked if it can hold one without any overflow, as `log(x)`
can.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch.fx import Graph, Node

from depute._torch import pytree
from depute.compiler.ir.range_check import add_check, check_fits_fp16, check_no_overflow
from depute.compiler.lowering.finite_only import risks_of
from depute.compiler.lowering.fp16_range import LARGEST, is_fp32
from depute.compiler.lowering.value_flow import Masks, float_inputs, is_float, name_of
from depute.graph.nodes import arguments, constant_of, op_name, state_of, with_getitems, writes
from depute.graph.quantization import is_dequantize, is_quantize

_REMEDY = "Export with an example whose values are as large, which keeps such ops in fp32"
# `risks_of` finds the ops that can give an infinity or a NaN, such as log, div and exp. The ops
# listed here do so only by overflowing, so their results are still checked.
_EXPONENTIALS = ("exp", "expm1", "exp2", "sinh", "cosh")
# Ops that `risks_of` does not find, but that also give an infinity or a NaN for some finite
# operands.
_PARTIAL = frozenset(["logit", "lgamma", "digamma", "xlogy", "var", "var_mean", "std", "std_mean"])


def _is_out_of_range(argument: Any) -> bool:
    """Whether this is a constant, or a buffer's initial value, that is not finite in fp16."""
    if isinstance(argument, float):
        return not abs(argument) <= LARGEST
    state = state_of(argument)
    known = state.initial if state else constant_of(argument)
    return known is not None and is_float(argument) and not bool((known.abs() <= LARGEST).all())


def _data_arguments(op: Node) -> list[Any]:
    """Return an op's arguments, except an attention mask, whose -inf never reaches the result."""
    if name_of(op) == "scaled_dot_product_attention":
        return [value for key, value in arguments(op).items() if key != "attn_mask"]
    return list(pytree.tree_leaves((op.args, op.kwargs)))


class OverflowChecker:
    """Adds overflow checks to the partitions that one backend has in one graph."""

    def __init__(self, graph: Graph, backend: str) -> None:
        self._backend, self._masks, self._writes = backend, Masks(graph), writes(graph)
        self._partial = {op for op in risks_of(graph) if name_of(op) not in _EXPONENTIALS}

    def check_inputs(self, partition: Sequence[Node], holds_state: bool) -> None:
        inputs, seen = set(float_inputs(partition, holds_state)), set()
        for op in partition:
            if "needs_fp32" in op.meta or is_quantize(op):
                continue
            for value in (x for x in op.all_input_nodes if x in inputs and is_fp32(x)):
                low = -math.inf if self._masks.accepts(op, value) else -LARGEST
                if (value, low) not in seen:
                    seen.add((value, low))
                    need = f"{op_name(op)} reads it in fp16 on {self._backend}, which ends at 65504"
                    add_check(op, op, check_fits_fp16, value, low, f"{need}. {_REMEDY}")

    def check_results(self, partition: Sequence[Node], holds_state: bool) -> None:
        nodes = with_getitems(partition)
        inside, expected = set(nodes), self._may_be_infinite(nodes)
        inputs, end = float_inputs(partition, holds_state), max(nodes).next
        held = {new for old, new in self._writes.items() if holds_state and state_of(old)}
        for value in filter(is_fp32, nodes):
            is_unchecked = value in expected or value in held or is_dequantize(value)
            if not is_unchecked and not inside.issuperset(value.users):
                cause = f"an op on {self._backend} overflowed fp16, which ends at 65504"
                add_check(value, end, check_no_overflow, value, inputs, f"{cause}. {_REMEDY}")

    def _may_be_infinite(self, nodes: Sequence[Node]) -> set[Node]:
        """Return the values in which PyTorch may get an infinity or a NaN from finite inputs."""
        found = {op for op in nodes if op in self._partial or name_of(op) in _PARTIAL}
        found |= {op for op in nodes if is_float(op) and not is_fp32(op)}
        found |= {op for op in nodes if any(map(_is_out_of_range, _data_arguments(op)))}
        count = -1
        # A mutable buffer carries an infinity or a NaN into the next run, so repeat until nothing
        # is added.
        while count < len(found):
            count = len(found)
            for op in nodes:
                if any(isinstance(x, Node) and x in found for x in _data_arguments(op)):
                    found.add(op)
            found |= {old for old, new in self._writes.items() if state_of(old) and new in found}
        return found
