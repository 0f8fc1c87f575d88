"""Edits to a converted model that work around wrong results of OpenVINO's CPU plugin."""

import hashlib
from collections import defaultdict
from collections.abc import Container
from typing import Any

import numpy as np

from depute_openvino.nan_checks import constant_value
from depute_openvino.sdk import ov

_ops = ov.opset13
_LAYERS = {"MatMul", "Convolution", "GroupConvolution"}
_LAYERS |= {"ConvolutionBackpropData", "GroupConvolutionBackpropData"}
# The ops that may lie between a constant weight and its layer, such as those that dequantize it.
_PREPARING = ("Convert", "ConvertLike", "Subtract", "Multiply", "Reshape", "Unsqueeze")
_EXTREMES = ("ReduceMax", "ReduceMin", "AdaptiveMaxPool")
_MOVING_CHANNELS = {"ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean", "Gather", "Reshape"}
_WINDOW = ("strides", "dilations", "pads_begin", "pads_end", "kernel", "rounding_type")


def _is_stored(value: Any) -> bool:
    """Whether a value is a constant, or is prepared from constants alone."""
    op = value.get_node()
    if op.get_type_name() not in _PREPARING:
        return bool(op.get_type_name() == "Constant")
    is_arithmetic = op.get_type_name() in ("Subtract", "Multiply")
    return all(map(_is_stored, op.input_values()[: 2 if is_arithmetic else 1]))


def _weight_path(layer: Any) -> list[Any]:
    """Return the ops from a layer back to its stored weight, or [] if it has none."""
    path = [layer, layer.input_value(1).get_node()]
    while path[-1].get_type_name() in _PREPARING:
        path.append(path[-1].input_value(0).get_node())
    return path if path[-1].get_type_name() == "Constant" else []


def separate_tied_weights(model: Any) -> None:
    """Make a layer read its own copy of a weight that another layer reads transposed.

    The plugin caches a packed weight by its address and shape, and the file stores equal weights at
    one address, so the two layers would wrongly share one packing. The copy is made by reversing
    the weight twice. That gives it a new address at load, while the file still stores it once.
    """
    layers = (op for op in model.get_ordered_ops() if op.get_type_name() in _LAYERS)
    weighted = list(filter(None, map(_weight_path, layers)))
    # Skip the hashing if all layers read their weights in the same dim order, as in most models.
    if len({_has_inputs_first(path[0]) for path in weighted}) < 2:
        return
    readers = defaultdict(list)
    for path in weighted:
        readers[hashlib.sha256(path[-1].data.tobytes()).digest()].append(path)
    for paths in readers.values():
        transposing = [path for path in paths if _has_inputs_first(path[0])]
        for *_, reader, weight in transposing if len(transposing) < len(paths) else ():
            slot = reader.input(int(reader.get_type_name() in _LAYERS))
            slot.replace_source_output(_reversed(_reversed(weight.output(0))))


def _has_inputs_first(layer: Any) -> bool:
    """Whether a layer's weight has its input channels before its output channels."""
    if layer.get_type_name() == "MatMul":
        return not layer.get_attributes()["transpose_b"]
    return "Backprop" in layer.get_type_name()


def _reversed(value: Any) -> Any:
    return _ops.slice(value, [-1], [-(2**31)], [-1], [0]).output(0)


def _correct(op: Any, condition: Any, value: Any) -> None:
    """Give the readers of an op's first result `value` instead, where `condition` is true."""
    readers = [x for x in op.output(0).get_target_inputs() if x.get_node() is not condition]
    corrected = _ops.select(condition, value, op.output(0))
    for reader in readers:
        reader.replace_source_output(corrected.output(0))


def _number(value: float, like: Any) -> Any:
    return _ops.constant(np.float32(value), like.get_element_type())


def keep_infinite_extremes(model: Any, unbounded: Container[Any]) -> None:
    """Make a maximum return -inf if all its inputs are -inf, and likewise a minimum for +inf.

    For such a maximum, the plugin gives the lowest finite number. `unbounded` has the values that
    may hold an infinity.
    """
    for op in model.get_ops():
        kind = op.get_type_name()
        if kind not in ("ReduceMax", "ReduceMin", "MaxPool") or op.input_value(0) not in unbounded:
            continue
        x = op.input_value(0)
        infinity = _number(np.inf if kind == "ReduceMin" else -np.inf, x)
        counts = _ops.select(_ops.equal(x, infinity), _number(0, x), _number(1, x))
        if kind == "MaxPool":
            given = op.get_attributes()
            window = (given[key] for key in _WINDOW)
            found = ov.opset14.max_pool(counts, *window).output(0)
        else:
            found = _ops.reduce_max(counts, op.input_value(1), op.get_keep_dims())
        _correct(op, _ops.equal(found, _number(0, x)), infinity)


def keep_apart_from_quantization(model: Any) -> None:
    """In a quantized model, add a no-op `Select` after each op that the plugin would mishandle.

    This blocks two faulty optimizations. The plugin gives wrong results if it fuses a quantization
    with a maximum, a minimum or a multiplication by negative factors. It also mistakes a
    per-channel multiplication for a dequantization, and may move it past an op that rearranges or
    drops the channels.
    """
    ops = model.get_ops()
    if not any(op.get_type_name() == "FakeQuantize" for op in ops):
        return
    for op in ops:
        is_at_risk = (
            op.get_type_name() in _EXTREMES or _has_negative_gains(op) or _scales_before_a_move(op)
        )
        if is_at_risk and (result := op.output(0)).get_element_type().is_real():
            _correct(op, _ops.is_nan(result), _number(np.nan, result))


def _scales_before_a_move(op: Any) -> bool:
    readers = {x.get_node().get_type_name() for x in op.output(0).get_target_inputs()}
    return not readers.isdisjoint(_MOVING_CHANNELS) and _scales_channels(op)


def _scales_channels(op: Any) -> bool:
    """Whether an op's result is an activation times per-channel constants, perhaps shifted."""
    kind = op.get_type_name()
    if kind not in ("Add", "Subtract", "Multiply", "Divide"):
        return kind in ("BatchNormInference", "GroupNormalization")
    varying = [x.get_node() for x in op.input_values() if not _is_stored(x)]
    if len(varying) != 1:
        return False
    shapes = (x.get_partial_shape() for x in op.input_values() if _is_stored(x))
    has_several = any(shape.is_dynamic or np.prod(shape.to_shape()) > 1 for shape in shapes)
    return (kind in ("Multiply", "Divide") and has_several) or _scales_channels(varying[0])


def _has_negative_gains(op: Any) -> bool:
    if op.get_type_name() not in ("Multiply", "Divide"):
        return False
    gains = map(constant_value, op.input_values())
    return any(x is not None and x.size > 1 and (x < 0).any() for x in gains)


def spread_nan_in_softmax(model: Any, unbounded: Container[Any]) -> None:
    """Make a softmax return NaN for the whole of a row that holds +inf, as PyTorch does.

    The plugin gives NaN only at the infinite element. A softmax that only MatMuls read is left
    alone: they spread the NaN anyway, and an edit would keep OpenVINO from fusing attention.
    """
    for op in model.get_ops():
        if op.get_type_name() not in ("Softmax", "LogSoftmax"):
            continue
        readers = {x.get_node().get_type_name() for x in op.output(0).get_target_inputs()}
        if (x := op.input_value(0)) in unbounded and readers != {"MatMul"}:
            largest = _ops.reduce_max(x, [op.get_attributes()["axis"]], True)
            _correct(op, _ops.equal(largest, _number(np.inf, x)), _number(np.nan, x))


def keep_softplus_positive(model: Any) -> None:
    """For x < -4, compute softplus from its series in exp(x).

    The plugin's softplus can be off by 2e-6, which can make a tiny result negative.
    """
    for op in (op for op in model.get_ops() if op.get_type_name() == "SoftPlus"):
        x = op.input_value(0)
        e = _ops.exp(x)
        series = e * (_number(1, x) - e * (_number(1 / 2, x) - e * _number(1 / 3, x)))
        _correct(op, _ops.less(x, _number(-4, x)), series)
