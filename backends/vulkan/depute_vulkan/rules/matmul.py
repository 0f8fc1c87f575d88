"""Matmuls and linear layers in floating point."""

from collections.abc import Callable
from typing import Any

from depute.plugins import Unsupported
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.elementwise import binary, scaled
from depute_vulkan.rules.gemm import broadcast_gemm
from depute_vulkan.rules.movement import joined
from depute_vulkan.rules.table import rule
from depute_vulkan.views import View


@rule("matmul mm bmm mv dot")
def matmul(g: Emitter, x: Value, y: Value) -> Value:
    x = x.reshaped((1, *x.shape)) if x.rank == 1 else x
    y = y.reshaped((*y.shape, 1)) if y.rank == 1 else y
    return broadcast_gemm(g.reals(x), g.reals(y))


@rule("addmm baddbmm")
def addmm(g: Emitter, bias: Value, x: Value, y: Value, *, beta: Any, alpha: Any) -> Value:
    result = scaled(g, matmul(g, x, y), alpha)
    return result if beta == 0 else binary(g, "add", result, scaled(g, bias, beta))


def by_bindings(
    g: Emitter, x: Value, count: int, row_bytes: int, multiply: Callable[[View, slice], Value]
) -> Value:
    """Multiply x by a weight of `count` rows, in slices that each fit in one buffer binding."""
    rows = g.reals(x.reshaped((1, *x.shape)) if x.rank == 1 else x)
    most = max(g.binding_bytes // max(row_bytes, 1), 1)
    parts = [multiply(rows, slice(start, start + most)) for start in range(0, count or 1, most)]
    parts = [part.reshaped((*x.shape[:-1], part.shape[-1])) for part in parts]
    return parts[0] if len(parts) == 1 else joined(g, parts, -1, x.dtype)


@rule("linear")
def linear(g: Emitter, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank != 2:
        raise Unsupported(f"its weight, {weight}, is not a matrix")
    matrix: Any = g.reals(weight)
    size, data = matrix.storage.size_in_bytes, weight.constant
    if data is None or size <= g.binding_bytes:
        y = by_bindings(g, x, 1, 0, lambda rows, _: broadcast_gemm(rows, matrix.transposed()))
    else:

        def multiply(rows: View, part: slice) -> Value:
            stored = g.view(g.weights(data[part], matrix.storage.dtype))
            return broadcast_gemm(rows, stored.transposed())

        y = by_bindings(g, x, len(data), size // len(data), multiply)
    return y if bias is None else binary(g, "add", y, bias)
