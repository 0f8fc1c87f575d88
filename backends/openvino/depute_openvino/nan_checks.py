"""Makes a model report a NaN that it computes, before a kernel turns that NaN into a number.

Each check is an extra boolean output, named after the op that makes the NaN. The runtime fails a
run in which one is true. A NaN that reaches an output, or that `where` discards, needs no check.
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
# The ops that treat a NaN as PyTorch does. Any other op may lose it.
_KEEPS_NAN = {
    "Add",
    "Subtract",
    "Multiply",
    "Divide",
    "Negative",
    "Log",
    "Sqrt",
    "Select",
    "Result",
}
_KEEPS_NAN |= {"Reshape", "Squeeze", "Unsqueeze", "Transpose", "Broadcast", "Concat", "Slice"}
# A check between a softmax and its product would also keep OpenVINO from fusing attention.
_KEEPS_NAN |= {"MatMul"}


def _constant(value: Any) -> np.ndarray | None:
    op = value.get_node()
    if op.get_type_name() in ("Convert", "ConvertLike"):
        return _constant(op.input_value(0))
    return np.array(op.get_vector()) if op.get_type_name() == "Constant" else None


def _makes_nan(op: Any) -> bool:
    kind = op.get_type_name()
    if kind in ("Softmax", "LogSoftmax"):  # A mask can fill a whole row with -inf.
        return op.input_value(0).get_node().get_type_name() in ("Add", "Select")
    if kind in ("Power", "Divide") and (fixed := _constant(op.input_value(1))) is not None:
        return bool(np.any(fixed % 1 if kind == "Power" else fixed == 0))
    return kind in _PARTIAL


def _holds_nan(value: Any) -> Any:
    return _ops.reduce_logical_or(_ops.reshape(_ops.is_nan(value), [-1], False), [0])


def add_nan_checks(model: Any) -> None:
    """Add the checks after the model's own outputs."""
    # The values that depend on an input's elements, and the op whose NaN each value may hold.
    varying = {parameter.output(0) for parameter in model.get_parameters()}
    origins: dict[Any, str] = {}
    checked: dict[str, dict[Any, None]] = defaultdict(dict)
    for op in model.get_ordered_ops():
        kind, operands = op.get_type_name(), op.input_values()
        if kind == "ShapeOf" or varying.isdisjoint(operands):
            continue
        varying.update(op.outputs())
        suspects = [value for value in operands if value in origins]
        if kind not in _KEEPS_NAN:
            for value in suspects:
                checked[origins[value]][value] = None
        elif suspects:
            origins[op.output(0)] = origins[suspects[0]]
        if op.get_output_element_type(0).is_real() and _makes_nan(op):
            origins.setdefault(op.output(0), kind)
    for origin, values in checked.items():
        found = functools.reduce(_ops.logical_or, map(_holds_nan, values))
        found.output(0).get_tensor().set_names({origin})
        model.add_results([_ops.result(found)])
