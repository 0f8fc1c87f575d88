"""The filter and the bias of a convolution or a linear, in floating point or quantized."""

import dataclasses
from typing import Any

import torch

from depute.graph import Quantization, quantize_bias
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import Buffer, Emitter, check_ratio

# XNNPACK's kernels need a quantization group size that is a multiple of this.
_GROUP = 32


def _quantization(weight: Operand) -> Quantization:
    q = weight.quantization
    if q is None or q.dtype != torch.int8 or not q.is_symmetric:
        raise Unsupported("its weight is not quantized to int8 with a zero point of 0")
    if not (torch.as_tensor(q.scale) >= torch.finfo(torch.float32).tiny).all():
        raise Unsupported("a scale of its weight is not a positive number")
    return q


def _float_bias(g: Emitter, bias: Operand | None) -> Any:
    return schema.NONE if bias is None else g.weights(bias.reals("bias"))


def filter_and_bias(
    g: Emitter, x: Operand, weight: Operand, data: torch.Tensor, bias: Operand | None, axis: int = 0
) -> dict[str, Any]:
    """Return a node's filter and bias fields, in floating point or statically quantized.

    `data` is `weight` in XNNPACK's layout. `axis` is the output channel dim of `weight`.
    """
    if not (x.quantization or weight.quantization or g.result.quantization):
        return {"filter": g.weights(data), "bias": _float_bias(g, bias)}
    q = _quantization(weight)
    if not (x.quantization and x.quantization.is_per_tensor and g.result.quantization):
        raise Unsupported("its weight is quantized, but not statically its input and its result")
    # In a transposed convolution, every group repeats the same scales.
    scales = q.channel_scales(axis, weight.shape[axis]).repeat(len(data) // weight.shape[axis])
    bias_scales = scales * x.quantization.scale
    for extreme in (bias_scales.min(), bias_scales.max()):
        check_ratio(float(extreme) / g.result.quantization.scale, -32)

    def buffer(values: torch.Tensor, scale: torch.Tensor) -> Buffer:
        kept = float(scale[0]) if q.is_per_tensor else scale
        stored = dataclasses.replace(q, dtype=values.dtype, scale=kept, zero_point=0)
        return Buffer(tuple(values.shape), values.dtype, values, stored)

    if bias is not None and bias.shape != (len(data),):
        raise Unsupported(f"its bias, {bias}, is not one number for each channel")
    integers = None if bias is None else quantize_bias(bias.reals("bias"), bias_scales)
    return {
        "filter": buffer(data, scales),
        "bias": schema.NONE if integers is None else buffer(integers, bias_scales),
    }


def for_float_result(g: Emitter, x: Operand, weight: Operand, bias: Any) -> dict[str, Any]:
    """Return the filter and bias of a linear whose input is float or dynamically quantized."""
    q, data = _quantization(weight), weight.require_constant("weight")
    rows, columns = data.shape
    bits = 4 if q.low >= -8 and q.high <= 7 and columns % 2 == 0 else 8
    if q.block and q.block[0] == 1 and q.block[1] != columns:
        if bits == 8 and q.low >= -16 and q.high <= 15 and not g.for_executorch:
            bits = 5
        if not (bits < 8 and q.block[1] % _GROUP == 0 and x.quantization):
            raise Unsupported(
                f"weights in groups need 4 or 5 bits, groups of a multiple of {_GROUP}, and an "
                "input that is quantized dynamically"
            )
        scales = q.scale.bfloat16()
    else:
        scales = q.channel_scales(0, rows)
    if bias is not None and bias.shape != (rows,):
        raise Unsupported(f"its bias, {bias}, is not one number for each channel")
    stored = dataclasses.replace(q, scale=scales, zero_point=0)
    filter_ = Buffer((rows, columns), torch.int8, data, stored, bits=bits)
    return {"filter": filter_, "bias": _float_bias(g, bias)}
