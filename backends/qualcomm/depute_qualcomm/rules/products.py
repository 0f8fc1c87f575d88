"""Matrix products and attention."""

import math
from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import FP16, LARGEST, OnnxBuilder, Value
from depute_qualcomm.rules.elementwise import compare, exp, where
from depute_qualcomm.rules.quantized import weight_and_bias
from depute_qualcomm.rules.table import as_result, aten, rule, rules


@rule(aten.linear.default)
def linear(g: OnnxBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    if weight.rank != 2 or (bias and bias.shape != weight.shape[:1]):
        raise Unsupported(f"its weight, {weight}, is no matrix, or its bias no vector")
    rows = g.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    product = g.op("Gemm", rows, *weight_and_bias(g, x, weight, bias, weight.shape), transB=1)
    return product if x.rank == 2 else g.reshape(product, g.result.shape)


@rules.quantized(aten.linear.default)
def quantized_linear(g: OnnxBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    return as_result(g, linear(g, x, weight, bias))


@rule(aten.matmul.default, aten.mm.default, aten.bmm.default, quantized=True)
def matmul(g: OnnxBuilder, x: Operand, y: Operand) -> Value:
    if g.result.rank > 4:
        raise Unsupported(f"{g.result} has rank 5, past the HTP's limit of 4 for products")
    if x.quantization and x.dtype.itemsize == 2:
        raise Unsupported("ONNX Runtime would round its second input to 8 bits")
    left = (1, *x.shape) if x.rank == 1 else x.shape
    right = (*y.shape, 1) if y.rank == 1 else y.shape
    product = g.op("MatMul", g.reshape(x, left), g.reshape(y, right))
    return product if min(x.rank, y.rank) > 1 else g.reshape(product, g.result.shape)


@rule(aten.mv.default, aten.dot.default)
def vector_product(g: OnnxBuilder, x: Operand, y: Operand) -> Value:
    return matmul(g, x, y)


@rule(aten.addmm.default, aten.baddbmm.default)
def addmm(g: OnnxBuilder, z: Operand, x: Operand, y: Operand) -> Value:
    return g.op("Add", matmul(g, x, y), z)


@rule(aten.scaled_dot_product_attention.default, booleans=True)
def attention(
    g: OnnxBuilder, q: Operand, k: Operand, v: Operand, mask: Any, *rest: Any, **named: Any
) -> Value:
    dropout, causal = rest
    if dropout or not 3 <= q.rank == k.rank == v.rank <= 4 or k.shape[:-1] != v.shape[:-1]:
        raise Unsupported("it has dropout, or its inputs are not alike and of rank 3 or 4")
    if q.shape[:-3] != k.shape[:-3] or q.shape[-3] % k.shape[-3]:
        raise Unsupported(f"it broadcasts {q} with {k}")
    scale = q.shape[-1] ** -0.5 if named["scale"] is None else named["scale"]
    # The heads that share keys are more rows of one product.
    rows, shape = [*k.shape[:-2], -1], [*q.shape[:-1], k.shape[-2]]
    queries = g.reshape(g.op("Mul", q, scale), [*rows, q.shape[-1]])
    keys = g.move("Transpose", k, perm=[*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = g.reshape(g.op("MatMul", queries, keys), shape)
    hides = _additive(g, mask) if mask else None
    if causal:
        ahead = g.floats(torch.full(shape[-2:], -math.inf).triu(1))
        hides = g.op("Add", hides, ahead) if hides else ahead
    if hides:
        scores = g.op("Add", scores, hides)
    weights = g.reshape(_softmax(g, scores, k.shape[-2]), [*rows, k.shape[-2]])
    result = g.reshape(g.op("MatMul", weights, v), g.result.shape)
    if not mask or (_sees_a_key(mask) and not causal):
        return result
    # PyTorch gives zeros for a row that is wholly hidden.
    seen = g.cast(compare(g, "GreaterOrEqual", hides, -LARGEST), FP16)
    return g.op("Mul", result, g.op("ReduceMax", seen, g.ints([-1])))


def _softmax(g: OnnxBuilder, scores: Value, keys: int) -> Value:
    """The HTP's own is 6 to 10 dB noisier, and its weights add up to less than 1."""
    # With more, the reciprocal of their sum could be subnormal.
    if keys > 2**13:
        return g.op("Softmax", scores, axis=-1)
    last = g.ints([-1])
    weights = exp(g, g.op("Sub", scores, g.op("ReduceMax", scores, last)))
    return g.op("Mul", weights, g.op("Pow", g.op("ReduceSum", weights, last), -1))


def _additive(g: OnnxBuilder, mask: Operand) -> Value:
    if mask.dtype != torch.bool:
        return g.read(mask)
    if mask.constant is not None:
        return g.floats(torch.where(mask.constant, 0, -math.inf))
    return where(g, mask, 0, -math.inf)


def _sees_a_key(mask: Operand) -> bool:
    if mask.constant is None:
        return False
    seen = mask.constant if mask.dtype == torch.bool else mask.constant >= -LARGEST
    return bool(seen.any(-1).all())
