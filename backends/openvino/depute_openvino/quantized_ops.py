"""Converts PyTorch's quantize and dequantize ops to the patterns that OpenVINO runs on integers.

OpenVINO's own conversion drops them, on the assumption that NNCF, Intel's quantization tool,
quantized the model.
"""

from typing import Any

import numpy as np

from depute_openvino.sdk import ConversionExtension, ov

_ops = ov.opset13


def _constants(node: Any, *indices: int) -> list[Any]:
    """Return the values of constant arguments, with 0 for None. Raises if one is not constant."""
    sources = [node.get_input(index).get_node() for index in indices]
    return [0 if x.get_type_name() == "PtFrameworkNode" else x.data.copy() for x in sources]


def _quantize(node: Any) -> Any:
    scale, zero_point, low, high = _constants(node, 1, 2, 3, 4)
    ends = [(low - zero_point) * scale, (high - zero_point) * scale, low, high]
    levels = _ops.fake_quantize(node.get_input(0), *map(np.float32, ends), int(high - low) + 1)
    return _ops.convert(levels, np.int8 if low < 0 else np.uint8).outputs()


def _scaled(node: Any, shape: list[int]) -> Any:
    scale, zero_point = (
        np.float32(x).reshape(shape if np.ndim(x) else ()) for x in _constants(node, 1, 2)
    )
    reals = _ops.convert(integers := node.get_input(0), np.float32)
    if np.any(zero_point):
        stored = _ops.constant(zero_point.astype(integers.get_element_type().to_dtype()))
        reals = _ops.subtract(reals, _ops.convert(stored, np.float32))
    return _ops.multiply(reals, _ops.constant(scale)).outputs()


def _dequantize_per_channel(node: Any) -> Any:
    shape = [1] * len(node.get_input(0).get_partial_shape())
    shape[int(_constants(node, 3)[0])] = -1
    return _scaled(node, shape)


EXTENSIONS = [
    ConversionExtension(f"quantized_decomposed.{name}.default", convert)
    for name, convert in {
        "quantize_per_tensor": _quantize,
        "dequantize_per_tensor": lambda node: _scaled(node, []),
        "dequantize_per_channel": _dequantize_per_channel,
    }.items()
]


def hide_boolean_casts(model: Any) -> None:
    """In a quantized model, replace each cast from boolean with a `Select` of 1 or 0.

    OpenVINO would mistake the cast for a dequantization, and fail.
    """
    ops = model.get_ops()
    if not any(op.get_type_name() == "FakeQuantize" for op in ops):
        return
    for op in ops:
        is_cast = op.get_type_name() in ("Convert", "ConvertLike")
        if is_cast and op.get_input_element_type(0) == ov.Type.boolean:
            one, zero = (_ops.constant(x, op.get_element_type()) for x in (1, 0))
            op.output(0).replace(_ops.select(op.input_value(0), one, zero).output(0))
