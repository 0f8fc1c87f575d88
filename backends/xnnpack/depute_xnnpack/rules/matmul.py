"""Linear layers and matmuls."""

from functools import partial
from typing import Any

from depute.graph import broadcast_shape
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack import schema
from depute_xnnpack.emitter import UNCLAMPED, Emitter
from depute_xnnpack.layout import Value, in_order, reshaped
from depute_xnnpack.rules.table import aten, binary, clamping, fused_clamp, scaled, unary


def _batched(g: Emitter, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank)
    x, y = (reshaped(g, v, (1,) * (rank - v.rank) + v.shape) for v in (x, y))
    # XNNPACK can read the second operand transposed, so choose the form that moves least data.
    transposed = y.axis(-1) < y.axis(-2)
    other = in_order(g, y, (*range(rank - 2), -1, -2) if transposed else None)
    shape = (*broadcast_shape(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    flags = schema.TRANSPOSED if transposed else 0
    return Value.of(g.emit("BatchMatmul", shape, input=in_order(g, x), other=other, flags=flags))


def _gemm(
    g: Emitter, x: Value, y: Value, bias: Value | None, clamp: tuple[float, float] = UNCLAMPED
) -> Value:
    """Compute x @ y + bias, in the shape of the current result."""
    if x.rank == 0 or y.rank == 0:
        raise Unsupported("an operand is a 0-d tensor")
    x = reshaped(g, x, (1, *x.shape)) if x.rank == 1 else x
    y = reshaped(g, y, (*y.shape, 1)) if y.rank == 1 else y
    if y.rank > 2 or y.buffer.data is None:
        result = reshaped(g, _batched(g, x, y), g.result.shape)
        if bias is None:
            return result if clamp == UNCLAMPED else unary(g, "Clamp", result, clamp=clamp)
        return binary(g, "Add", result, bias, clamp=clamp)
    columns = y.shape[1]
    if bias and (bias.buffer.data is None or bias.shape not in ((columns,), (1, columns))):
        return binary(g, "Add", _gemm(g, x, y, None), bias, clamp=clamp)
    # FullyConnected needs only the last dim to be stored last, so channels-last data need not move.
    order = x.order if x.axis(-1) == x.rank - 1 else tuple(range(x.rank))
    rows = in_order(g, x, order)
    buffer = g.emit(
        "FullyConnected",
        (*rows.sizes[:-1], columns),
        clamp=clamp,
        input=rows,
        filter=in_order(g, y, (1, 0)),
        bias=reshaped(g, bias, (columns,)).buffer if bias else schema.NONE,
    )
    return reshaped(g, Value(buffer, order), g.result.shape)


@clamping(aten.linear.default)
def linear(g: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    transposed = weight.value.permuted(range(weight.rank)[::-1])
    return fused_clamp(g, partial(_gemm, g, x.value, transposed, bias.value if bias else None))


@clamping(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def matmul(g: Emitter, x: Operand, y: Operand) -> Value:
    return fused_clamp(g, partial(_gemm, g, x.value, y.value, None))


@clamping(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def addmm(g: Emitter, bias: Operand, x: Operand, y: Operand, *, beta: Any, alpha: Any) -> Value:
    if alpha == 0:
        raise Unsupported("alpha is 0")
    # With a beta of 0, PyTorch ignores the bias, even if it holds NaN.
    added = None if beta == 0 else scaled(g, bias, beta)
    if alpha == 1:
        return fused_clamp(g, partial(_gemm, g, x.value, y.value, added))
    result = scaled(g, _gemm(g, x.value, y.value, None), alpha)
    return fused_clamp(g, partial(binary, g, "Add", result, added or 0))
