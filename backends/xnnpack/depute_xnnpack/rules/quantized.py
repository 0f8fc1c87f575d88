"""Quantized ops. Most reuse the float rule, which emits int8 nodes when its inputs are int8."""

import functools
from typing import Any

import torch

from depute.graph import RESHAPES, quantization_of
from depute.partitioners import Invocation, Operand
from depute.plugins import Unsupported
from depute_xnnpack.emitter import UNCLAMPED, Buffer, Emitter, check_int8
from depute_xnnpack.layout import Value, in_order, reshaped
from depute_xnnpack.rules import convolution, elementwise, movement, pooling, reduction
from depute_xnnpack.rules.table import binary, fused_clamp, rules, unary
from depute_xnnpack.rules.weights import filter_and_bias, for_float_result

quantized = torch.ops.quantized_decomposed


@rules.op(quantized.quantize_per_tensor.default)
def quantize(g: Emitter, x: Operand, *_: Any) -> Value:
    q = check_int8(g.result.quantization)
    return _in_range(g, unary(g, "Convert", x, dtype=torch.int8, quantization=q))


def _in_range(g: Emitter, value: Value) -> Value:
    made, wanted = check_int8(value.buffer.quantization), g.result.quantization
    fits = wanted.low <= made.low and made.high <= wanted.high
    return value if fits else unary(g, "Clamp", value)


@rules.op(quantized.dequantize_per_tensor.default)
def dequantize(g: Emitter, x: Operand, *_: Any, out_dtype: Any) -> Value:
    if x.constant is not None:
        raise Unsupported("it dequantizes a weight for an op that runs in floating point")
    if not check_int8(quantization_of(g.node)).same_steps(x.value.buffer.quantization):
        raise Unsupported(f"it reads {x} with another scale than it was made with")
    return unary(g, "Convert", x)


@rules.quantized("linear")
def linear(g: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    if weight.rank != 2:
        raise Unsupported(f"its weight, {weight}, is not a matrix")
    value = reshaped(g, x.value, (1, *x.shape)) if x.rank == 1 else x.value
    order = value.order if value.axis(-1) == value.rank - 1 else tuple(range(value.rank))
    rows, added = in_order(g, value, order), None
    if g.result.quantization:
        fields = filter_and_bias(g, x, weight, weight.require_constant("weight"), bias)
    else:
        if x.quantization and x.quantization.is_dynamic:
            rows = _quantized_by_row(g, x, rows)
        elif x.quantization:
            raise Unsupported("its input is quantized statically, but its result is not")
        else:
            # Add the bias separately, or XNNPACK would multiply it by the weight's scale.
            bias, added = None, bias
        if added and added.quantization:
            raise Unsupported("its bias is quantized, but its input is not")
        fields = for_float_result(g, x, weight, bias)
    sizes = (*rows.sizes[:-1], weight.shape[0])

    def gemm(clamp: tuple[float, float]) -> Value:
        result = g.emit("FullyConnected", sizes, clamp=clamp, input=rows, **fields)
        return reshaped(g, Value(result, order), g.result.shape)

    if added:
        return fused_clamp(g, functools.partial(binary, g, "Add", gemm(UNCLAMPED), added))
    return fused_clamp(g, gemm)


def _quantized_by_row(g: Emitter, x: Operand, rows: Buffer) -> Buffer:
    """Quantize dynamically with a scale per row, which is at least as fine as the graph's."""
    q: Any = x.quantization
    if q.high - q.low not in (254, 255) or (q.block and q.block[-1] != x.shape[-1]):
        raise Unsupported("its input is not quantized to 8 bits in whole rows")
    return g.emit("Convert", rows.sizes, dtype=torch.int8, quantization=q, input=rows)


rules.quantized(*convolution.CONVOLUTIONS)(convolution.convolution)


def _lower(g: Emitter, call: Invocation, keeps_scale: bool = False) -> Value:
    """Run a float rule on int8 tensors. With `keeps_scale`, the op cannot requantize."""
    result = check_int8(g.result.quantization)
    for x in g.operands:
        if not check_int8(x.quantization).same_steps(result) and keeps_scale:
            raise Unsupported("its input and its result have different scales")
    value = call.run()
    if not check_int8(value.buffer.quantization).same_steps(result):
        raise Unsupported("it only changes the scale")
    return _in_range(g, value)


_computes = rules.decorator(_lower, plain=False, quantized=True)
_computes("add.Tensor sub.Tensor")(elementwise.add_or_sub)
_computes("mul.Tensor")(elementwise.mul)
_computes("sigmoid tanh hardswish")(elementwise.plain_unary)
_computes("mean.dim")(reduction.mean)
_computes("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d")(pooling.adaptive_avg_pool)
_keeps = rules.decorator(_lower, plain=False, quantized=True, keeps_scale=True)
_keeps("hardtanh clamp", derived="relu relu6")(elementwise.clamp)
_keeps("max_pool1d max_pool2d")(pooling.max_pool)
_keeps("upsample_nearest1d.vec upsample_nearest2d.vec")(pooling.repeat_pixels_by_list)
_keeps(*RESHAPES)(movement.reshape)
_keeps("permute transpose.int t")(movement.permute)
_keeps("slice.Tensor")(movement.slice_)
_keeps("select.int")(movement.select)
_keeps("cat")(movement.cat)
_keeps("constant_pad_nd", derived="pad")(movement.constant_pad)
