"""Makes a model report a NaN that it computes, before a kernel turns that NaN into a number.

Each check is an extra boolean output, named after the op that makes the NaN. The runtime raises
an error if one is true. A NaN that reaches an output, or that `where` discards, needs no check.

Most ops can also turn an infinity into NaN. Checking every such op's result would be slow, so
instead the operand is checked for infinity, at the first such op that an infinity can reach.
"""

import functools
from collections import defaultdict
from typing import Any

import numpy as np

from depute_openvino.sdk import ov

_ops = ov.opset13

# The ops that give NaN for some finite operands.
_PARTIAL = {"Log", "Sqrt", "Power", "Divide", "Mod", "FloorMod"}
_PARTIAL |= {"Acos", "Asin", "Acosh", "Atanh", "ErfInv"}
_MOVES = {"Reshape", "Squeeze", "Unsqueeze", "Transpose", "Broadcast", "Concat", "Slice", "Select"}
_ARITHMETIC = {"Add", "Subtract", "Multiply", "Divide", "Negative", "Log", "Sqrt"}
# The ops that propagate NaN as PyTorch does, so their operands need no check. Any other op may turn
# NaN into a number. MatMul must be listed for another reason too: a check between a softmax and its
# MatMul would keep OpenVINO from fusing attention.
_KEEPS_NAN = _MOVES | _ARITHMETIC | {"MatMul", "Result"}

# The ops whose results are finite even if an operand is infinite.
_BOUNDED = {"Tanh", "Sigmoid", "Erf", "Sign", "Atan", "FakeQuantize", "Softmax"}
# The ops that may add +inf to -inf, and then give NaN as PyTorch does.
_SUMS = {"ReduceSum", "ReduceMean", "CumSum", "Softmax", "LogSoftmax"}
# The ops that treat an infinity as PyTorch does. If one may reach any other op, a check makes that
# an error.
_TAKES_INFINITY = _MOVES | _ARITHMETIC | _PARTIAL | _BOUNDED | _SUMS | {"Result", "Convert"}
_TAKES_INFINITY |= {"ConvertLike", "StridedSlice", "Split", "VariadicSplit", "Pad", "Tile", "Roll"}
_TAKES_INFINITY |= {"Gather", "GatherElements", "GatherND", "ScatterUpdate", "ScatterNDUpdate"}
_TAKES_INFINITY |= {"ScatterElementsUpdate", "SliceScatter", "Reverse", "AdaptiveMaxPool"}
_TAKES_INFINITY |= {"Maximum", "Minimum", "Clamp", "ReduceMax", "ReduceMin", "MaxPool", "TopK"}
_TAKES_INFINITY |= {"Relu", "Elu", "SoftPlus", "Abs", "Exp", "Floor", "Ceiling", "Round"}
_ATTENTION_MASK = ("ScaledDotProductAttention", 3)


def constant_value(value: Any) -> np.ndarray | None:
    op = value.get_node()
    if op.get_type_name() in ("Convert", "ConvertLike"):
        return constant_value(op.input_value(0))
    return np.array(op.get_vector()) if op.get_type_name() == "Constant" else None


def _makes_nan(op: Any) -> bool:
    kind = op.get_type_name()
    if kind in ("Softmax", "LogSoftmax"):  # A mask can fill a whole row with -inf.
        return op.input_value(0).get_node().get_type_name() in ("Add", "Select")
    if kind in ("Power", "Divide") and (fixed := constant_value(op.input_value(1))) is not None:
        return bool(np.any(fixed % 1 if kind == "Power" else fixed == 0))
    return kind in _PARTIAL


def _is_positive(value: Any) -> bool:
    """Whether the value is like a norm's `sqrt(mean(x * x) + eps)`, or a part of that."""
    op = value.get_node()
    if op.get_type_name() == "Sqrt":
        return _is_positive(op.input_value(0))
    if op.get_type_name() != "Add" or (eps := constant_value(op.input_value(1))) is None:
        return False
    return op.input_value(0).get_node().get_type_name() == "ReduceMean" and bool(np.all(eps > 0))


def _makes_infinity(op: Any) -> bool:
    kind = op.get_type_name()
    if kind == "Select":
        choices = (constant_value(value) for value in op.input_values()[1:])
        return any(choice is not None and np.isinf(choice).any() for choice in choices)
    if kind in ("Power", "Divide"):
        fixed = constant_value(op.input_value(1))
        has_pole = fixed is None or bool(np.any(fixed < 0 if kind == "Power" else fixed == 0))
        return has_pole and not _is_positive(op.input_value(0 if kind == "Power" else 1))
    return kind in ("Exp", "Log", "Atanh", "ErfInv")


def _makes_nan_from_infinity(op: Any, is_unbounded: list[bool]) -> bool:
    """Whether the op can give NaN if the operands that `is_unbounded` marks hold an infinity."""
    kind = op.get_type_name()
    if kind not in ("Add", "Subtract", "Multiply", "Divide"):
        return kind in _SUMS | _PARTIAL or kind == _ATTENTION_MASK[0]
    if all(is_unbounded):
        return True
    other = constant_value(op.input_value(is_unbounded.index(False)))
    if other is None:
        return kind == "Multiply"
    return bool(np.isinf(other).any() or (kind == "Multiply" and (other == 0).any()))


def _rule_out_infinity(value: Any, unbounded: set[Any]) -> None:
    """Record that a checked value is finite, and so are the terms and factors that made it."""
    waiting = [value]
    while waiting:
        if (value := waiting.pop()) in unbounded:
            unbounded.remove(value)
            if value.get_node().get_type_name() in ("Add", "Subtract", "Multiply"):
                waiting += value.get_node().input_values()


def _check(value: Any, must_be_finite: bool) -> Any:
    if not must_be_finite:
        return _ops.reduce_logical_or(_ops.reshape(_ops.is_nan(value), [-1], False), [0])
    # Testing a sum is far faster than testing each element. Scaled down, it cannot overflow.
    elements = _ops.convert(_ops.reshape(value, [-1], False), "f32")
    scaled = _ops.multiply(elements, np.float32(2.0**-32))
    return _ops.logical_not(_ops.is_finite(_ops.reduce_sum(scaled, [0])))


def add_nan_checks(model: Any, input_count: int) -> set[Any]:
    """Add the checks after the model's outputs. Inputs from `input_count` on are mutable buffers.

    Returns the values that may still hold an infinity.
    """
    # `varying` has the values that depend on an input's elements. `unbounded` has those of them
    # that may hold an infinity.
    varying = {parameter.output(0) for parameter in model.get_parameters()}
    unbounded = {parameter.output(0) for parameter in model.get_parameters()[:input_count]}
    # For each value that may hold NaN, the type of the op that would have made it.
    origins: dict[Any, str] = {}
    # For each value to check: the op to name in the error, and whether an infinity also fails.
    checks: dict[Any, tuple[str, bool]] = {}
    for op in model.get_ordered_ops():
        kind, operands = op.get_type_name(), op.input_values()
        if kind == "ShapeOf" or varying.isdisjoint(operands):
            continue
        varying.update(op.outputs())
        suspects = [value for value in operands if value in origins]
        if kind not in _KEEPS_NAN:
            for value in suspects:
                checks.setdefault(value, (origins[value], False))
        elif suspects:
            origins[op.output(0)] = origins[suspects[0]]
        if not op.get_output_element_type(0).is_real():
            continue
        is_unbounded = [x in unbounded and x.get_element_type().is_real() for x in operands]
        for slot, value in enumerate(operands):
            if (
                is_unbounded[slot]
                and kind not in _TAKES_INFINITY
                and (kind, slot) != _ATTENTION_MASK
            ):
                checks[value], is_unbounded[slot] = (origins.get(value, kind), True), False
                _rule_out_infinity(value, unbounded)
        if _makes_nan(op) or (any(is_unbounded) and _makes_nan_from_infinity(op, is_unbounded)):
            origins.setdefault(op.output(0), kind)
        if _makes_infinity(op) or (any(is_unbounded) and kind in _TAKES_INFINITY - _BOUNDED):
            unbounded.update(op.outputs())
    by_name = defaultdict(list)
    for value, (name, must_be_finite) in checks.items():
        by_name[name].append(_check(value, must_be_finite))
    for name, tests in by_name.items():
        found = functools.reduce(_ops.logical_or, tests)
        found.output(0).get_tensor().set_names({name})
        model.add_results([_ops.result(found)])
    return unbounded
