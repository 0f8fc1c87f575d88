"""Quantize and dequantize ops, and the quantized weights of the HTP, Qualcomm's NPU."""

import dataclasses
from typing import Any

import torch
from onnx import TensorProto

from depute.graph import quantization_of, quantize_bias
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import FP16, FP32, INT32, OnnxBuilder, Value, check
from depute_qualcomm.rules.table import as_result, check_quantized, rules

quantized = torch.ops.quantized_decomposed
# The largest 16-bit weight. The HTP splits each into two signed bytes, and so clips larger ones.
_LARGEST_FACTOR = 0x7F7F


@rules.op(quantized.quantize_per_tensor.default)
def quantize(g: OnnxBuilder, x: Operand, *_: Any) -> Value:
    if x.rank < 5 or x.value.dtype != FP16:
        return as_result(g, x.value)
    # Flatten to a matrix first, because quantizing a rank-5 matmul result can crash.
    return g.reshape(as_result(g, g.reshape(x, [-1, x.shape[-1]])), x.shape)


@rules.op(quantized.dequantize_per_tensor.default, quantized.dequantize_per_channel.default)
def dequantize(g: OnnxBuilder, x: Operand, *_: Any, out_dtype: Any) -> Value:
    q = quantization_of(g.node)
    if q is None or q.is_dynamic:
        raise Unsupported("its scale is found at run time")
    if x.constant is not None:
        # The op that reads this constant runs in fp16, so dequantize the constant now.
        return g.floats(q.reals(x.constant))
    if not q.is_per_tensor or x.value.dtype == INT32:
        raise Unsupported("the HTP's activations have 8 or 16 bits, and one scale")
    return dataclasses.replace(x.value, quantization=q)


def weight_and_bias(
    g: OnnxBuilder, x: Operand, weight: Operand, bias: Operand | None, shape: Any, axis: int = 0
) -> list[Value]:
    """Emit a layer's weight, reshaped to `shape` with output channels on `axis`, and its bias."""
    q = check(weight).quantization
    if not q and not x.quantization:
        if weight.constant is None:
            return [g.reshape(weight, shape), *([g.read(bias)] if bias else [])]
        return [g.floats(weight.constant.reshape(shape)), *([g.read(bias)] if bias else [])]
    check_quantized(g, x)
    if not q or not q.is_symmetric or weight.dtype not in (torch.int8, torch.int16):
        raise Unsupported("its weight is not quantized symmetrically")
    if weight.dtype == torch.int16 and (g.chip.arch < 73 or x.dtype.itemsize == 1):
        raise Unsupported("16-bit weights need 16-bit activations, and the SM8550 or a later chip")
    dtype = TensorProto.INT16 if weight.dtype == torch.int16 else TensorProto.INT8
    if q.low >= -8 and q.high <= 7:
        dtype = TensorProto.INT4
    scales = q.channel_scales(axis, weight.shape[axis])
    integers = weight.require_constant("weight").reshape(shape)
    if dtype == TensorProto.INT16 and integers.max() > _LARGEST_FACTOR:
        ratio = _LARGEST_FACTOR / int(integers.max())
        integers, scales = (integers * ratio).round(), scales / ratio
    values = [scaled(g, integers, dtype, scales, axis)]
    if bias:
        assert x.quantization
        bias_scales = scales * x.quantization.scale
        integers = quantize_bias(bias.reals("bias"), bias_scales)
        values.append(scaled(g, integers, INT32, bias_scales, 0))
    return values


def scaled(g: OnnxBuilder, data: Any, dtype: int, scales: torch.Tensor, axis: int) -> Value:
    stored = scales[0] if (scales == scales[0]).all() else scales
    zeros = g.array(torch.zeros_like(stored, dtype=torch.int8), dtype)
    scale = g.array(stored, FP32).name
    names = g.array(data, dtype, (scale, axis)).name, scale, zeros.name
    return Value(g.raw("DequantizeLinear", *names, axis=axis), FP32)
