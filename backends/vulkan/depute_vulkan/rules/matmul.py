"""Matmuls with float or quantized weights, and attention."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from depute.graph import broadcast_shape, max_size, pack_nibbles
from depute.partitioners import Attention, Operand
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term, op
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.elementwise import above_diagonal, binary, scaled, where
from depute_vulkan.rules.movement import joined
from depute_vulkan.rules.reduction import NormMode, normalized
from depute_vulkan.rules.table import lanes_for, rule
from depute_vulkan.schema import SizeOp
from depute_vulkan.sizes import Formula
from depute_vulkan.views import View

# With at most this many rows or columns, a tile would be mostly idle, so use the matvec shader.
_NARROW = 4
# The largest K that keeps an invocation's loop short, for the tiled shader and for matvec.
_MAX_TILED_K, _MAX_K = 1 << 15, 1 << 22


def gemm(
    left: View,
    right: View,
    *,
    scales: Sequence[View] = (),
    options: Sequence[int] = (0, 0),
    window_options: Sequence[int] = (),
    params: Sequence[Any] = (),
) -> Value:
    """Multiply [..., rows, K] by [..., K, columns].

    The keywords make the right side an implicit im2col of an image, or quantized weights.
    """
    *batch, rows, k = left.shape
    columns, matrices = right.shape[-1], math.prod(batch)
    lanes = lanes_for(k // 4, right.strides[-2] == 1 or (columns == 1 and not window_options))
    if max_size(k) > _MAX_K:
        raise Unsupported(f"it sums {max_size(k)} terms, over {_MAX_K}")
    operands = [*(side.picked(range(len(batch))) for side in (left, right)), *scales]
    params = [rows, columns, k, *left.strides[-2:], right.strides[-1], right.strides[-2], *params]
    along = (left.strides[-1] == 1) + 2 * (right.strides[-2] == 1)
    all_options = [*options, along, *window_options]
    invocations = matrices * rows * columns * lanes
    narrow = Kernel("matvec", operands, [lanes, *all_options], params, invocations)
    kernel = Kernel("matmul", operands, [0, *all_options], params, matrices)
    if min(max_size(rows), max_size(columns)) <= _NARROW or max_size(k) > _MAX_TILED_K:
        if max_size(narrow.count) >= 1 << 32:
            raise Unsupported(f"it needs {max_size(narrow.count)} invocations, over 2**32")
        kernel = narrow
    elif not isinstance(rows, int):
        # The row count is dynamic, as in an LLM's prefill and decode, so choose at run time.
        for choice, excess in ((kernel, rows - _NARROW), (narrow, _NARROW + 1 - rows)):
            chosen = Formula(SizeOp.MIN, Formula(SizeOp.MAX, excess, 0), 1)
            choice.count = Formula(SizeOp.MUL, choice.count, chosen)
        kernel.alternative = narrow
    return Value(Term(kernel), (*batch, rows, columns), torch.float32)


def _as_rows(x: View) -> View:
    """Merge the batch into the rows, if that needs no copy."""
    return x.reshaped((math.prod(x.shape[:-1]), x.shape[-1])) or x


def _broadcast_gemm(left: View, right: View, **packed: Any) -> Value:
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    if len(right.shape) == 2:
        left = _as_rows(left)
        batch = left.shape[:-2]
    sides = (side.expanded((*batch, *side.shape[-2:])) for side in (left, right))
    return gemm(*sides, **packed).reshaped(shape)


def _swapped(x: View) -> View:
    return x.picked([*range(len(x.shape) - 2), -1, -2])


@rule("matmul mm bmm mv dot")
def matmul(g: Emitter, x: Value, y: Value) -> Value:
    x = x.reshaped((1, *x.shape)) if x.rank == 1 else x
    y = y.reshaped((*y.shape, 1)) if y.rank == 1 else y
    return _broadcast_gemm(g.reals(x), g.reals(y))


@rule("addmm baddbmm")
def addmm(g: Emitter, bias: Value, x: Value, y: Value, *, beta: Any, alpha: Any) -> Value:
    result = scaled(g, matmul(g, x, y), alpha)
    return result if beta == 0 else binary(g, "add", result, scaled(g, bias, beta))


def _linear(
    g: Emitter,
    x: Value,
    count: int,
    row_bytes: int,
    bias: Any,
    multiply: Callable[[View, slice], Value],
) -> Value:
    """Call `multiply` on slices of the weight's `count` rows, each of which fits one binding."""
    rows = g.reals(x.reshaped((1, *x.shape)) if x.rank == 1 else x)
    most = max(g.binding_bytes // max(row_bytes, 1), 1)
    parts = [multiply(rows, slice(start, start + most)) for start in range(0, count or 1, most)]
    parts = [part.reshaped((*x.shape[:-1], part.shape[-1])) for part in parts]
    result = parts[0] if len(parts) == 1 else joined(g, parts, -1)
    return result if bias is None else binary(g, "add", result, bias)


@rule("linear")
def linear(g: Emitter, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank != 2:
        raise Unsupported(f"its weight, {weight}, is not a matrix")
    matrix: Any = g.reals(weight)
    if (data := weight.constant) is None or matrix.storage.size_in_bytes <= g.binding_bytes:
        return _linear(g, x, 1, 0, bias, lambda rows, _: _broadcast_gemm(rows, _swapped(matrix)))

    def multiply(rows: View, part: slice) -> Value:
        return _broadcast_gemm(rows, _swapped(g.view(g.weights(data[part], matrix.storage.dtype))))

    return _linear(g, x, len(data), matrix.storage.size_in_bytes // len(data), bias, multiply)


def _packed(integers: torch.Tensor, bits: int) -> torch.Tensor:
    """Pad each row to whole int32s, with the first value in the lowest bits."""
    values = torch.nn.functional.pad(integers, (0, -integers.shape[1] % (32 // bits)))
    return (pack_nibbles(values) if bits == 4 else values).contiguous().view(torch.int32)


@rule("linear", plain=False, quantized=True)
def quantized_linear(g: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    q, data = weight.quantization, weight.constant
    if g.result.quantization or (x.quantization and not x.quantization.is_dynamic):
        raise Unsupported("its activations are quantized statically; only weights can be")
    if q is None or data is None or q.is_dynamic or q.dtype != torch.int8 or weight.rank != 2:
        raise Unsupported("its weight is not a constant matrix that is quantized to int8")
    if bias and bias.quantization:
        raise Unsupported("its bias is quantized")
    count, k = weight.shape
    height, group = q.block or weight.shape
    if not data.numel() or height not in (1, count) or (group != k and group % 4):
        raise Unsupported(
            f"its scales are for blocks of {q.block}, not for multiples of 4 in a row"
        )
    bits = 4 if q.low >= -8 and q.high <= 7 else 8
    factors = [q.scale] if q.is_symmetric else [q.scale, q.zero_point]
    table = torch.stack([torch.as_tensor(f).float().expand(count, k // group) for f in factors], -1)
    packed_width = -(-k * bits // 32)

    def multiply(rows: View, part: slice) -> Value:
        shape = len(data[part]), packed_width
        packed = torch.empty(shape, dtype=torch.int32) if g.trial else _packed(data[part], bits)
        stored = _swapped(g.view(g.weights(packed)))
        return _broadcast_gemm(
            rows,
            dataclasses.replace(stored, shape=(k, shape[0])),
            scales=[g.view(g.weights(table[part], torch.float32))],
            options=[bits, not q.is_symmetric],
            params=[group, k // group],
        )

    row_bytes = 4 * max(packed_width, table[0].numel())
    return _linear(g, x.value, count, row_bytes, bias and bias.value, multiply)


@rule("scaled_dot_product_attention")
def attention(g: Emitter, query: Value, key: Value, value: Value, *args: Any, **kw: Any) -> Value:
    a = Attention.of(args, kw, both_masks=True)

    def by_heads(left: View, right: View) -> Value:
        """Multiply, treating query heads that share a key head as more rows or as a batch dim."""
        if not a.enable_gqa or right.shape[-3] in (1, left.shape[-3]):
            return _broadcast_gemm(left, right)
        *outer, heads, rows, k = left.shape
        shared = right.shape[-3]
        group = heads // int(shared)
        if merged := left.reshaped((*outer, shared, group * rows, k)):
            made = _broadcast_gemm(merged, right)
        else:
            shapes = (*outer, shared, group, rows, k), (*right.shape[:-2], 1, *right.shape[-2:])
            sides: Any = map(View.reshaped, (left, right), shapes)
            made = _broadcast_gemm(*sides)
        batch = broadcast_shape(outer, right.shape[:-3])
        return made.reshaped((*batch, heads, rows, right.shape[-1]))

    head_size, mask = query.shape[-1], a.mask
    is_known = a.scale is not None or (isinstance(head_size, int) and head_size)
    factor = a.factor(head_size) if is_known else 1 / op("sqrt", head_size)
    scores = g.map(lambda s: s * factor, by_heads(g.reals(query), _swapped(g.reals(key))))
    if mask is not None and mask.dtype == torch.bool:
        shape = broadcast_shape(mask.shape, scores.shape)
        mask = where(g, g.expanded(mask, shape), 0, -math.inf)
    causal = where(g, above_diagonal(g, scores.shape, 0), -math.inf, 0) if a.is_causal else None
    for term in filter(None, (mask, causal)):
        scores = binary(g, "add", scores, term, torch.float32)
    weights = g.reals(normalized(g, scores, -1, NormMode.ATTENTION), torch.float32)
    return by_heads(weights, g.reals(value))
