"""Keeps NaN and infinity out of partitions on fp16 hardware that cannot represent them.

Such hardware gives a finite number for `log(-1)` or `1 / 0`. If the model itself replaces the NaN,
as with `nan_to_num`, the ops involved stay in fp32. Otherwise the CPU checks the op's operand in
each run, unless the graph proves that the operand is in the op's domain. The CPU also checks each
partition's inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.fx import Graph, Node

from depute.compiler.ir.interpreter import Interpreter
from depute.compiler.ir.method import Method
from depute.compiler.ir.range_check import add_check, check_range
from depute.compiler.lowering.fp16_range import LARGEST, mark, run_example
from depute.compiler.lowering.value_flow import (
    Masks,
    bounds_of,
    float_inputs,
    is_float,
    masked_at_run_time,
    name_of,
    only_quantized,
    repairs,
)
from depute.graph.nodes import all_graphs, call, constant_of, op_name, operators
from depute.graph.quantization import is_quantize
from depute.plugins import target_runtime


@dataclass(frozen=True)
class Domain:
    """The values that an operand may hold. With `by_magnitude`, their sign is ignored."""

    low: float = -math.inf
    high: float = math.inf
    by_magnitude: bool = False

    def __str__(self) -> str:
        kind = "magnitudes" if self.by_magnitude else "values"
        start, end = f" from {self.low:.5g}", f" up to {self.high:.5g}"
        return kind + start * (self.low > -math.inf) + end * (self.high < math.inf)

    def holds(self, tensor: torch.Tensor) -> bool:
        judged = tensor.abs() if self.by_magnitude else tensor
        return bool(((judged >= self.low) & (judged <= self.high)).all())

    def always_holds(self, operand: Node) -> bool:
        if (known := constant_of(operand)) is not None:
            return self.holds(known)
        low, high = bounds_of(operand)
        if self.by_magnitude and high < 0:
            low, high = -high, -low
        return self.low <= low and high <= self.high


# The least positive number in fp16 is 2^-24, and the least whose reciprocal fits is 1 / 65504.
_POSITIVE, _DIVISOR = Domain(2.0**-24), Domain(1 / LARGEST, by_magnitude=True)
_BELOW_ONE = 1 - 2.0**-11
_FIRST_OPERAND = {
    **dict.fromkeys(["log", "log2", "log10", "rsqrt"], _POSITIVE),
    **dict.fromkeys(["exp", "expm1"], Domain(high=math.log(LARGEST))),
    **dict.fromkeys(["sinh", "cosh"], Domain(high=math.log(LARGEST), by_magnitude=True)),
    **dict.fromkeys(["asin", "acos"], Domain(-1, 1)),
    **dict.fromkeys(["atanh", "erfinv"], Domain(-_BELOW_ONE, _BELOW_ONE)),
    "sqrt": Domain(0),
    "acosh": Domain(1),
    "log1p": Domain(-_BELOW_ONE),
    "exp2": Domain(high=math.log2(LARGEST)),
    "reciprocal": _DIVISOR,
}
_SOFTMAXES = ("softmax", "_softmax", "log_softmax", "_log_softmax")
# The allowed range of the largest score in a softmax row. On this hardware a mask of -inf becomes
# about -65504, so a maximum near that value means that the whole row is masked.
_ROW_MAXIMUM = Domain(-64000)
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")
# These ops are defined for all finite operands, so their decompositions need no checks.
_NAMES = """elu selu celu softplus mish sigmoid silu log_sigmoid softmax _softmax log_softmax
_log_softmax logsumexp scaled_dot_product_attention layer_norm group_norm rms_norm"""
_TOTAL = frozenset(f"aten.{name}" for name in _NAMES.split())


def _power_domain(base: Any, exponent: Any) -> tuple[Any, Domain | None]:
    if isinstance(base, (int, float)):
        if base <= 0 or base == 1:
            return exponent, None
        limit = math.log(LARGEST, base)
        return exponent, Domain(high=limit) if base > 1 else Domain(low=limit)
    if not isinstance(exponent, (int, float)):
        return base, _POSITIVE
    least = LARGEST ** (1 / exponent) if exponent < 0 else 0
    if exponent % 1:
        return base, Domain(max(least, _POSITIVE.low) if exponent < 0 else 0)
    return base, Domain(least, by_magnitude=True) if exponent < 0 else None


def _risk(node: Node) -> tuple[Node, Domain] | None:
    """Return the operand for which an op may give NaN or infinity, and that operand's domain."""
    name, origin = name_of(node), node.meta.get("origin", node.target)
    operand: Any
    if name == "pow":
        operand, domain = _power_domain(*node.args[:2])
    elif name in _DIVISIONS:
        operand, domain = node.args[1], _DIVISOR
    elif name in _FIRST_OPERAND:
        operand, domain = node.args[0], _FIRST_OPERAND[name]
    else:
        return None
    if not domain or not is_float(operand) or str(getattr(origin, "overloadpacket", "")) in _TOTAL:
        return None
    return None if domain.always_holds(operand) else (operand, domain)


def risks_of(graph: Graph) -> dict[Node, tuple[Node, Domain]]:
    """Return each op that may give NaN or infinity, with the operand at fault and its domain.

    An op whose result is only ever quantized is left out. Quantization turns NaN and infinity into
    ordinary integers in PyTorch too.
    """
    exempt = only_quantized(graph)
    return {op: risk for op in operators(graph) if op not in exempt and (risk := _risk(op))}


def _masked_softmaxes(graph: Graph) -> set[Node]:
    """Return the softmaxes that give NaN if a run masks a whole row with -inf."""
    masked = masked_at_run_time(graph)
    ops = (op for op in operators(graph) if name_of(op) in _SOFTMAXES and op.args[0] in masked)
    # PyTorch's attention gives zeros for such a row, and so does its decomposition.
    return {op for op in ops if "attention" not in str(op.meta.get("origin"))}


def _unscaled(softmax: Node) -> Node:
    """Return a softmax's scores from before any scaling, since scaling also shrinks the mask."""
    scores: Any = softmax.args[0]
    while name_of(scores) in ("mul", "div") and not isinstance(scores.args[1], Node):
        scores = scores.args[0]
    return cast(Node, scores)


class _ExampleSurvey(Interpreter):
    """Runs the example inputs, and marks for fp32 each op whose run-time check would fail."""

    def __init__(self, root: Graph) -> None:
        super().__init__()
        self.masks = {graph: Masks(graph) for graph in all_graphs(root)}
        self.risks = {op: risk for graph in self.masks for op, risk in risks_of(graph).items()}
        self.softmaxes = {op for graph in self.masks for op in _masked_softmaxes(graph)}

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        operand, domain = self.risks.get(node, (None, Domain()))
        for argument, value in zip(node.args, args, strict=True):
            if not is_float(argument):
                continue
            is_outside = argument is operand and not domain.holds(value)
            is_mask = self.masks[node.graph].accepts(node, argument)
            if node in self.softmaxes and argument is node.args[0]:
                is_outside = not _ROW_MAXIMUM.holds(value.amax(args[1]))
            if is_outside or (not is_mask and value.isneginf().any()):
                mark([node], "the example's NaN or infinity")
        return super().operator(node, args, kwargs)


def mark_by_example(method: Method) -> None:
    run_example(method, _ExampleSurvey(method.graph))


def mark_repairs(graph: Graph) -> None:
    """Keep in fp32 each path from a possible NaN or infinity to an op that replaces it."""
    risks = {*risks_of(graph), *_masked_softmaxes(graph)}
    mark(repairs(graph, risks), "a NaN or an infinity that the model replaces")
    if target_runtime() == "executorch":
        mark(risks, "a possible NaN or infinity, which ExecuTorch's runtime cannot check for")


class Checker:
    """Adds run-time range checks to the partitions that one backend has in one graph."""

    def __init__(self, graph: Graph, backend: str) -> None:
        self._backend, self._masks, self._risks = backend, Masks(graph), risks_of(graph)
        self._softmaxes = _masked_softmaxes(graph)

    def check(self, partition: Sequence[Node], holds_state: bool) -> list[Node]:
        """Add the checks. Return the partition's ops, plus an `amax` for each checked softmax."""
        inputs = set(float_inputs(partition, holds_state))
        first_readers: dict[tuple[Node, Domain], Node] = {}
        for op in partition:
            if op in self._risks:
                first_readers.setdefault(self._risks[op], op)
            for value in op.all_input_nodes:
                if value in inputs and not is_quantize(op):
                    low = -math.inf if self._masks.accepts(op, value) else -LARGEST
                    first_readers.setdefault((value, Domain(low, LARGEST)), op)
        for (operand, domain), op in first_readers.items():
            self._insert(op, operand, domain, str(domain), "Keep its operand in that range")
        maxima = []
        for op in filter(self._softmaxes.__contains__, partition):
            maxima.append(call(op, torch.ops.aten.amax.default, _unscaled(op), [op.args[1]], True))
            need = "each row's maximum to be above the mask"
            self._insert(op, maxima[-1], _ROW_MAXIMUM, need, "Leave a score unmasked in each row")
        return sorted([*partition, *maxima])

    def _insert(self, op: Node, value: Node, domain: Domain, need: str, remedy: str) -> None:
        message = (
            f"{op_name(op)} needs {need} on {self._backend}, which loses NaN and infinity. "
            f"{remedy}, or leave the op to another backend with skip_ops"
        )
        limits = float(domain.low), float(domain.high), domain.by_magnitude
        add_check(op, op, check_range, value, *limits, message)
