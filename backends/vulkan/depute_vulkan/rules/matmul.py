"""Matrix products, with float or packed weights, and attention."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term, op
from depute_vulkan.emitter import Emitter, Value, broadcast_shape
from depute_vulkan.rules.elementwise import above_diagonal, binary, scaled, where
from depute_vulkan.rules.movement import joined
from depute_vulkan.rules.reduction import Norm, normalized
from depute_vulkan.rules.table import lanes_for, rule
from depute_vulkan.schema import SizeOp
from depute_vulkan.sizes import Formula, largest
from depute_vulkan.views import View

# With at most this many rows or columns, nearly all of a tile would be wasted.
_NARROW = 4
# The most terms in a sum that keep an invocation's loops short, with tiles and without.
_TILED_TERMS, _MOST_TERMS = 1 << 15, 1 << 22


def product(
    left: View,
    right: View,
    *,
    scales: Sequence[View] = (),
    options: Sequence[int] = (0, 0),
    window_options: Sequence[int] = (),
    own: Sequence[Any] = (),
) -> Value:
    """Of [..., rows, terms] and [..., terms, columns]. The rest are as in shaders/factors.glsl."""
    *batch, rows, terms = left.shape
    columns, matrices = right.shape[-1], math.prod(batch)
    lanes = lanes_for(terms // 4, right.strides[-2] == 1 or (columns == 1 and not window_options))
    if largest(terms) > _MOST_TERMS:
        raise Unsupported(f"it sums {largest(terms)} terms, over {_MOST_TERMS}")
    operands = [*(side.picked(range(len(batch))) for side in (left, right)), *scales]
    own = [rows, columns, terms, *left.strides[-2:], right.strides[-1], right.strides[-2], *own]
    along = (left.strides[-1] == 1) + 2 * (right.strides[-2] == 1)
    all_options = [*options, along, *window_options]
    narrow = Kernel(
        "matvec", operands, [lanes, *all_options], own, matrices * rows * columns * lanes
    )
    kernel = Kernel("matmul", operands, [0, *all_options], own, matrices)
    if min(largest(rows), largest(columns)) <= _NARROW or largest(terms) > _TILED_TERMS:
        if largest(narrow.count) >= 1 << 32:
            raise Unsupported(f"it needs {largest(narrow.count)} invocations, over 2**32")
        kernel = narrow
    elif not isinstance(rows, int):
        # One method may both read a prompt and decode a token.
        for choice, excess in ((kernel, rows - _NARROW), (narrow, _NARROW + 1 - rows)):
            chosen = Formula(SizeOp.MIN, Formula(SizeOp.MAX, excess, 0), 1)
            choice.count = Formula(SizeOp.MUL, choice.count, chosen)
        kernel.alternative = narrow
    return Value(Term(kernel), (*batch, rows, columns), torch.float32)


def _as_rows(x: View) -> View:
    """One matrix, if its batch can be merged with its rows."""
    return x.reshaped((math.prod(x.shape[:-1]), x.shape[-1])) or x


def _broadcast_product(left: View, right: View, **packed: Any) -> Value:
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    if len(right.shape) == 2:
        left = _as_rows(left)
        batch = left.shape[:-2]
    sides = (side.expanded((*batch, *side.shape[-2:])) for side in (left, right))
    return product(*sides, **packed).reshaped(shape)


def _swapped(x: View) -> View:
    return x.picked([*range(len(x.shape) - 2), -1, -2])


@rule("matmul mm bmm mv dot")
def matmul(g: Emitter, x: Value, y: Value) -> Value:
    x, y = (
        x.reshaped((1, *x.shape)) if x.rank == 1 else x,
        y.reshaped((*y.shape, 1)) if y.rank == 1 else y,
    )
    return _broadcast_product(g.reals(x), g.reals(y))


@rule("addmm baddbmm")
def addmm(g: Emitter, bias: Value, x: Value, y: Value, *, beta: Any, alpha: Any) -> Value:
    result = scaled(g, matmul(g, x, y), alpha)
    return result if beta == 0 else binary(g, "add", result, scaled(g, bias, beta))


def _linear(
    g: Emitter, x: Value, count: int, row_bytes: int, bias: Any, by: Callable[[View, slice], Value]
) -> Value:
    """`by` multiplies by some of the weight's `count` rows: as many as fit in one binding."""
    rows = g.reals(x.reshaped((1, *x.shape)) if x.rank == 1 else x)
    most = max(g.binding_bytes // max(row_bytes, 1), 1)
    pieces = [by(rows, slice(start, start + most)) for start in range(0, count or 1, most)]
    pieces = [piece.reshaped((*x.shape[:-1], piece.shape[-1])) for piece in pieces]
    result = pieces[0] if len(pieces) == 1 else joined(g, pieces, -1)
    return result if bias is None else binary(g, "add", result, bias)


@rule("linear")
def linear(g: Emitter, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank != 2:
        raise Unsupported(f"its weight, {weight}, is not a matrix")
    matrix: Any = g.reals(weight)
    if (data := weight.constant) is None or matrix.storage.size_in_bytes <= g.binding_bytes:
        return _linear(g, x, 1, 0, bias, lambda rows, _: _broadcast_product(rows, _swapped(matrix)))

    def by(rows: View, part: slice) -> Value:
        return _broadcast_product(
            rows, _swapped(g.view(g.weights(data[part], matrix.storage.dtype)))
        )

    return _linear(g, x, len(data), matrix.storage.size_in_bytes // len(data), bias, by)


def _packed(integers: torch.Tensor, bits: int) -> torch.Tensor:
    """Each row in whole words, with the first value in the lowest bits."""
    values = torch.nn.functional.pad(integers, (0, -integers.shape[1] % (32 // bits)))
    if bits == 4:
        values = (values[:, ::2] & 15) | (values[:, 1::2] << 4)
    return values.contiguous().view(torch.int32)


@rule("linear", quantized=True)
def quantized_linear(g: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    q, data = weight.quantization, weight.constant
    if g.result.quantization or (x.quantization and not x.quantization.is_dynamic):
        raise Unsupported("its activations are quantized statically; only weights can be")
    if q is None or data is None or q.is_dynamic or q.dtype != torch.int8 or weight.rank != 2:
        raise Unsupported("its weight is not a constant matrix that is quantized to int8")
    if bias and bias.quantization:
        raise Unsupported("its bias is quantized")
    count, terms = weight.shape
    height, group = q.block or weight.shape
    if not data.numel() or height not in (1, count) or (group != terms and group % 4):
        raise Unsupported(
            f"its scales are for blocks of {q.block}, not for multiples of 4 in a row"
        )
    bits = 4 if q.low >= -8 and q.high <= 7 else 8
    factors = [q.scale] if q.is_symmetric else [q.scale, q.zero_point]
    table = torch.stack(
        [torch.as_tensor(f).float().expand(count, terms // group) for f in factors], -1
    )
    words = -(-terms * bits // 32)

    def by(rows: View, part: slice) -> Value:
        shape = len(data[part]), words
        packed = torch.empty(shape, dtype=torch.int32) if g.trial else _packed(data[part], bits)
        stored = _swapped(g.view(g.weights(packed)))
        return _broadcast_product(
            rows,
            dataclasses.replace(stored, shape=(terms, shape[0])),
            scales=[g.view(g.weights(table[part], torch.float32))],
            options=[bits, not q.is_symmetric],
            own=[group, terms // group],
        )

    return _linear(g, x.value, count, 4 * max(words, table[0].numel()), bias and bias.value, by)


@rule("scaled_dot_product_attention")
def attention(
    g: Emitter,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    if dropout:
        raise Unsupported(f"dropout_p is {dropout}; only 0 is supported")

    def by_heads(left: View, right: View) -> Value:
        """Heads that share keys and values become rows of one matrix, or a batch of their own."""
        if not enable_gqa or right.shape[-3] in (1, left.shape[-3]):
            return _broadcast_product(left, right)
        *outer, heads, rows, terms = left.shape
        shared = right.shape[-3]
        group = heads // int(shared)
        if merged := left.reshaped((*outer, shared, group * rows, terms)):
            made = _broadcast_product(merged, right)
        else:
            shapes = (*outer, shared, group, rows, terms), (*right.shape[:-2], 1, *right.shape[-2:])
            sides: Any = map(View.reshaped, (left, right), shapes)
            made = _broadcast_product(*sides)
        batch = broadcast_shape(outer, right.shape[:-3])
        return made.reshaped((*batch, heads, rows, right.shape[-1]))

    factor = 1 / op("sqrt", query.shape[-1]) if scale is None else scale
    if scale is None and isinstance(query.shape[-1], int) and query.shape[-1]:
        factor = query.shape[-1] ** -0.5
    scores = g.map(lambda s: s * factor, by_heads(g.reals(query), _swapped(g.reals(key))))
    if mask is not None and mask.dtype == torch.bool:
        shape = broadcast_shape(mask.shape, scores.shape)
        mask = where(g, g.expanded(mask, shape), 0, -math.inf)
    causal = where(g, above_diagonal(g, scores.shape, 0), -math.inf, 0) if is_causal else None
    for term in filter(None, (mask, causal)):
        scores = binary(g, "add", scores, term, torch.float32)
    weights = g.reals(normalized(g, scores, -1, Norm.ATTENTION), torch.float32)
    return by_heads(weights, g.reals(value))
