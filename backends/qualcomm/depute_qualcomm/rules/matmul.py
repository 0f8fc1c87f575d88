"""Linear layers, matmuls and attention for the HTP, Qualcomm's NPU."""

import math
from typing import Any

import torch

from depute.graph import base_name
from depute.partitioners import Attention, Call, Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import FP16, MASK, OnnxBuilder, Value
from depute_qualcomm.rules.elementwise import clamp, compare, exp, where
from depute_qualcomm.rules.movement import check_product_shape, source_of_values
from depute_qualcomm.rules.quantized import weight_and_bias
from depute_qualcomm.rules.table import rule, rules

_MATMULS = ("matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention")


@rule("linear", quantized=True, weighted=True)
def linear(g: OnnxBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    if weight.rank != 2 or (bias and bias.shape != weight.shape[:1]):
        raise Unsupported(f"its weight, {weight}, is no matrix, or its bias no vector")
    if x.quantization and math.prod(x.shape) == 1:
        raise Unsupported("quantized, its input is one number, and Qualcomm's compiler would hang")
    has_16_rows = math.prod(x.shape[:-1]) == 16 and x.quantization and x.dtype.itemsize == 2
    if has_16_rows and base_name(source_of_values(x.node)) in _MATMULS:
        raise Unsupported("on 16-bit integers, the HTP is wrong for 16 rows that a matmul gives")
    check_product_shape(g.result.shape, weight.shape[0])
    rows = g.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    result = g.op("Gemm", rows, *weight_and_bias(g, x, weight, bias, weight.shape), transB=1)
    return result if x.rank == 2 else g.reshape(result, g.result.shape)


@rule("matmul mm bmm", quantized=True)
@rule("mv dot")
def matmul(g: OnnxBuilder, x: Operand, y: Operand) -> Value:
    if g.result.rank > 4:
        raise Unsupported(f"{g.result} has rank 5, past the HTP's limit of 4 for a matmul")
    if x.quantization and x.dtype.itemsize == 2:
        raise Unsupported("ONNX Runtime would round its second input to 8 bits")
    left = (1, *x.shape) if x.rank == 1 else x.shape
    right = (*y.shape, 1) if y.rank == 1 else y.shape
    result = g.op("MatMul", g.reshape(x, left), g.reshape(y, right))
    return result if min(x.rank, y.rank) > 1 else g.reshape(result, g.result.shape)


@rule("addmm baddbmm")
def addmm(g: OnnxBuilder, z: Operand, x: Operand, y: Operand) -> Value:
    return g.op("Add", matmul(g, x, y), z)


@rule("scaled_dot_product_attention", booleans=True)
def attention(g: OnnxBuilder, q: Any, k: Any, v: Any, *args: Any, **kwargs: Any) -> Value:
    a = Attention.of(args, kwargs, both_masks=True)
    if not 3 <= q.rank == k.rank == v.rank <= 4 or k.shape[:-1] != v.shape[:-1]:
        raise Unsupported("its inputs are not alike and of rank 3 or 4")
    if q.shape[:-3] != k.shape[:-3] or q.shape[-3] % k.shape[-3]:
        raise Unsupported(f"it broadcasts {q} with {k}")
    # Stack the query heads that share keys, as more rows of one matmul.
    rows, shape = [*k.shape[:-2], -1], [*q.shape[:-1], k.shape[-2]]
    queries = g.reshape(g.op("Mul", q, a.factor(q.shape[-1])), [*rows, q.shape[-1]])
    keys = g.move("Transpose", k, perm=[*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = g.reshape(g.op("MatMul", queries, keys), shape)
    bias = _additive(g, a.mask) if a.mask else None
    if a.is_causal:
        future = g.floats(torch.full(shape[-2:], MASK).triu(1))
        bias = g.op("Add", bias, future) if bias else future
    if bias:
        scores = g.op("Add", scores, bias)
    weights = g.reshape(_softmax(g, scores, k.shape[-2]), [*rows, k.shape[-2]])
    result = g.reshape(g.op("MatMul", weights, v), g.result.shape)
    if not a.mask or (_sees_a_key(a.mask) and not a.is_causal):
        return result
    # PyTorch gives zeros for a row that is fully masked.
    seen = g.cast(compare(g, "Greater", bias, MASK), FP16)
    return g.op("Mul", result, g.op("ReduceMax", seen, g.ints([-1])))


@rules.pattern("softmax.int _softmax", "matmul bmm mm")
def spelled_out_attention(g: OnnxBuilder, softmax: Call, product: Call) -> Value:
    """Lower a softmax together with the matmul that multiplies it by attention's values.

    On the HTP an fp16 softmax is too inaccurate alone, but the matmul averages its errors out.
    """
    scores, dim = softmax.args["self"], softmax.args["dim"]
    weights, values = product.args.values()
    if weights is not softmax or dim % max(scores.rank, 1) != scores.rank - 1:
        raise Unsupported("it is not attention")
    if not 2 <= min(scores.rank, values.rank) <= g.result.rank <= 4 or softmax.args.get("dtype"):
        raise Unsupported("its operands are not matrices of rank 2 to 4")
    bounded = clamp(g, scores, 2 * MASK, None)
    return g.op("MatMul", _softmax(g, bounded, scores.shape[-1]), values)


def _softmax(g: OnnxBuilder, scores: Value, keys: int) -> Value:
    """Build softmax from Exp: the HTP's Softmax has 6 to 13 dB less SNR and sums to under 1."""
    # With this many keys, the reciprocal of the sum could be subnormal in fp16, so use Softmax.
    if keys > 2**13:
        return g.op("Softmax", scores, axis=-1)
    # Subtracting the row's maximum adds rounding error, so shift the scores only as far as is
    # needed to keep their exponentials and the sum within fp16's range.
    top = g.op("ReduceMax", scores, last := g.ints([-1]))
    shift = g.op("Sub", top, clamp(g, top, 0, math.floor(math.log(2**14 / keys) * 2) / 2))
    weights = exp(g, g.op("Sub", scores, shift))
    return g.op("Mul", weights, g.op("Pow", g.op("ReduceSum", weights, last), -1))


def _additive(g: OnnxBuilder, mask: Operand) -> Value:
    """Return a mask to add to the scores. A hidden key gets MASK, a large negative number."""
    if mask.dtype != torch.bool:
        known = mask.constant
        return clamp(g, mask, MASK, None) if known is None else g.floats(known.clamp(MASK))
    if mask.constant is not None:
        return g.floats(torch.where(mask.constant, 0, MASK))
    return where(g, mask, 0, MASK)


def _sees_a_key(mask: Operand) -> bool:
    if mask.constant is None:
        return False
    seen = mask.constant if mask.dtype == torch.bool else mask.constant > MASK
    return bool(seen.any(-1).all())
