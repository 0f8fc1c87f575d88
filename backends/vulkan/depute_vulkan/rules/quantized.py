"""Quantized linear layers, convolutions and embeddings, and the conversions around other ops.

Between dispatches, a quantized activation is held as floats whose values are its integers. So an
op with no integer shader runs in floats, and its conversions fuse into the epilogues around it.
"""

import dataclasses
from typing import Any

import torch

from depute.graph import Quantization, pack_nibbles, quantization_of, window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_vulkan.chains import Term, op
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules import convolution
from depute_vulkan.rules.gemm import Scaled, Side, broadcast_gemm
from depute_vulkan.rules.indexing import index_select
from depute_vulkan.rules.matmul import by_bindings
from depute_vulkan.rules.table import rule
from depute_vulkan.views import View

conversions = torch.ops.quantized_decomposed


def _per_tensor(q: Quantization | None) -> Quantization:
    if q is None or not q.is_per_tensor or q.dtype not in (torch.int8, torch.uint8):
        raise Unsupported(
            "its activations are not in 8 bits with one scale that is known at export"
        )
    return q


def _quantized(g: Emitter, x: Value, q: Quantization) -> Value:
    def formula(real: Term) -> Term:
        return op("min", op("max", op("round", real * (1 / q.scale)) + q.zero_point, q.low), q.high)

    return g.map(formula, x, dtype=q.dtype)


def _dequantized(g: Emitter, x: Value, q: Quantization) -> Value:
    return g.map(lambda integer: (integer - q.zero_point) * q.scale, x, dtype=torch.float32)


@rule(conversions.quantize_per_tensor.default, takes_bytes=True)
def quantize(g: Emitter, x: Value, *_: Any) -> Value:
    if x.dtype != torch.float32:
        raise Unsupported(f"its input, {x}, is not float32")
    return _quantized(g, x, _per_tensor(quantization_of(g.node)))


@rule(conversions.dequantize_per_tensor.default, takes_bytes=True)
def dequantize(g: Emitter, x: Value, *_: Any) -> Value:
    return _dequantized(g, x, _per_tensor(quantization_of(g.node)))


def _floats(g: Emitter, x: Operand) -> Value:
    """Return a layer's input as floats. Dynamic quantization is skipped, so nothing is rounded."""
    if x.quantization is None or x.quantization.is_dynamic:
        return x.value
    return _dequantized(g, x.value, _per_tensor(x.quantization))


def _integers(g: Emitter, x: Operand) -> tuple[Value, Quantization]:
    """Return a layer's statically quantized input and its quantization, with uint8 made int8."""
    q = _per_tensor(x.quantization)
    if q.dtype == torch.int8:
        return dataclasses.replace(x.value, dtype=torch.float32), q
    moved = g.map(lambda integer: integer - 128, x.value, dtype=torch.float32)
    return moved, dataclasses.replace(q, zero_point=q.zero_point - 128)


def _weight_of(weight: Operand) -> tuple[torch.Tensor, Quantization]:
    q, data = weight.quantization, weight.constant
    if q is None or data is None or q.is_dynamic or q.dtype != torch.int8 or not data.numel():
        raise Unsupported("its weight is not a constant that is quantized to int8")
    return data, q


def _finished(g: Emitter, y: Value, bias: Operand | None, shape: tuple[int, ...]) -> Value:
    """Add the bias, in this shape, and quantize the result if the graph does."""
    if bias:
        added = g.weights(bias.reals("bias").float()) if bias.quantization else bias.value
        y = g.map(lambda a, b: a + b, y, added.reshaped(shape))
    return _quantized(g, y, _per_tensor(g.result.quantization)) if g.result.quantization else y


def _packed(g: Emitter, integers: torch.Tensor, bits: int) -> View:
    """Pack each row into int32 words, padded with zeros, with the first value in the lowest bits.

    The view has the unpacked shape, but its strides count words.
    """
    padding = -integers.shape[-1] % (32 // bits)
    if g.trial:
        words = (integers.shape[-1] + padding) * bits // 32
        packed = torch.empty((*integers.shape[:-1], words), dtype=torch.int32)
    else:
        values = torch.nn.functional.pad(integers, (0, padding))
        packed = (pack_nibbles(values) if bits == 4 else values).contiguous().view(torch.int32)
    return dataclasses.replace(g.view(g.weights(packed)), shape=tuple(integers.shape))


def _rescaled(
    g: Emitter, sums: Value, x: Quantization, scales: torch.Tensor, weight_sums: torch.Tensor
) -> Value:
    """Dequantize an integer GEMM's sums. `scales` and `weight_sums` broadcast against `sums`."""
    offsets = g.weights((x.zero_point * weight_sums).float(), torch.float32)
    factors = g.weights((scales.double() * x.scale).float(), torch.float32)
    return g.map(lambda total, offset, factor: (total - offset) * factor, sums, offsets, factors)


def _int8_linear(g: Emitter, x: Operand, data: torch.Tensor, q: Quantization) -> Value:
    integers, input_q = _integers(g, x)
    scales = q.channel_scales(0, len(data))

    def multiply(rows: View, part: slice) -> Value:
        weights = _packed(g, data[part], 8).transposed()
        sums = broadcast_gemm(rows, weights, int8_weights=Side.RIGHT)
        return _rescaled(g, sums, input_q, scales[part], data[part].sum(1))

    return by_bindings(g, integers, len(data), -(-data.shape[1] // 4) * 4, multiply)


def _matrix_of(weight: Operand) -> tuple[torch.Tensor, Quantization, int, int]:
    """Return a weight matrix's integers, quantization, bit width and quantization group size."""
    data, q = _weight_of(weight)
    if weight.rank != 2:
        raise Unsupported(f"its weight, {weight}, is not a matrix")
    count, k = weight.shape
    height, group = q.block or weight.shape
    if height not in (1, count) or (group != k and group % 4):
        raise Unsupported(
            f"its scales are for blocks of {q.block}, not for multiples of 4 in a row"
        )
    return data, q, 4 if q.low >= -8 and q.high <= 7 else 8, group


def _scale_table(q: Quantization, count: int, groups: int) -> torch.Tensor:
    """Return a [row, group, 1 or 2] table: each scale, and then its zero point if asymmetric."""
    factors = [q.scale] if q.is_symmetric else [q.scale, q.zero_point]
    return torch.stack([torch.as_tensor(f).float().expand(count, groups) for f in factors], -1)


def _float_linear(
    g: Emitter, x: Value, data: torch.Tensor, q: Quantization, bits: int, group: int
) -> Value:
    """Multiply float inputs by quantized weights, which the shader dequantizes as it loads them."""
    count, k = data.shape
    table = _scale_table(q, count, k // group)

    def multiply(rows: View, part: slice) -> Value:
        scales = g.view(g.weights(table[part], torch.float32))
        scaled = Scaled(bits, scales, not q.is_symmetric, group)
        return broadcast_gemm(rows, _packed(g, data[part], bits).transposed(), scaled=scaled)

    return by_bindings(g, x, count, 4 * max(-(-k * bits // 32), table[0].numel()), multiply)


@rule("linear", plain=False, quantized=True)
def linear(g: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    data, q, bits, group = _matrix_of(weight)
    is_static = x.quantization and not x.quantization.is_dynamic
    if is_static and bits == 8 and group == data.shape[1] and q.is_symmetric:
        y = _int8_linear(g, x, data, q)
    else:
        y = _float_linear(g, _floats(g, x), data, q, bits, group)
    return _finished(g, y, bias, bias.shape if bias else ())


@rule("embedding", plain=False, quantized=True)
def embedding(g: Emitter, weight: Operand, indices: Operand, *_: Any) -> Value:
    """Dequantize only the rows that are looked up. A tied `linear` shares the packed table."""
    data, q, bits, group = _matrix_of(weight)
    (count, k), per_word, low_bits = data.shape, 32 // bits, 32 - bits
    if k % per_word:
        raise Unsupported(f"its rows of {k} values are not whole words of {per_word}")
    repeated = _packed(g, data, bits).strided(
        (count, k // per_word, per_word), (k // per_word, 1, 0)
    )
    words = index_select(g, Value.of(repeated, torch.int32), 0, indices.value)
    lifts = g.weights(2 ** torch.arange(low_bits, -1, -bits, dtype=torch.int32))

    def integer(word: Term, lift: Term) -> Term:
        # There is no shift opcode, so multiply to move the value to the top bits, and then mask.
        top = op("wrap_to_32", op("imul", word, lift)) & Term(-1 << low_bits)
        return op("to_real", top) * 2.0**-low_bits

    y = g.map(integer, words, lifts, dtype=torch.float32)
    y = y.reshaped((*indices.shape, k // group, group))
    table = g.weights(_scale_table(q, count, k // group), torch.float32)
    factors: Any = g.view(index_select(g, table, 0, indices.value), torch.float32)
    if not q.is_symmetric:
        y = g.map(lambda a, b: a - b, y, Value.of(factors.narrowed(-1, 1, 1), torch.float32))
    y = g.map(lambda a, b: a * b, y, Value.of(factors.narrowed(-1, 0, 1), torch.float32))
    return _finished(g, y, None, ())


@rule(*convolution.OPS, plain=False, quantized=True)
def convolve(g: Emitter, x: Operand, weight: Operand, bias: Operand | None, *_: Any) -> Value:
    data, q = _weight_of(weight)
    w, (integers, input_q) = window_of(g.node), _integers(g, x)
    per_channel = (w.result_shape[1], *[1] * w.dims)
    scales = dataclasses.replace(q, zero_point=0).reals(torch.ones_like(data))
    scales = convolution.by_output_channel(scales, w).flatten(2).flatten(0, 1)
    has_one_scale_a_row = bool((scales == scales[:, :1]).all())
    if convolution.is_depthwise(w) or not q.is_symmetric or not has_one_scale_a_row:
        y = convolution.convolved(g, _floats(g, x), g.weights(q.reals(data)), w)
    else:
        filters = convolution.by_taps(data, w)
        sums = convolution.as_gemm(g, integers, _packed(g, filters, 8), w, input_q.zero_point)
        weight_sums = filters.sum(-1).view(per_channel)
        y = _rescaled(g, sums, input_q, scales[:, 0].reshape(per_channel), weight_sums)
    return _finished(g, y, bias, per_channel)
