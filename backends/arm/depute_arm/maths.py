"""Arithmetic on float or quantized values, so one formula serves TOSA's FP and INT profiles."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from depute.plugins import Unsupported
from depute_arm import fixed
from depute_arm.tosa import Tensor, constant
from depute_arm.values import Value, apply, literal


def is_quantized(*operands: Any) -> bool:
    return any(isinstance(x, Value) and x.is_quantized for x in operands)


def wide(x: Value) -> Value:
    """Widen fp16 to fp32, so that a formula of several operators rounds only once."""
    return x.cast("float32") if x.dtype == "float16" else x


def _fixed(x: Any) -> Value:
    if isinstance(x, Value) and x.is_quantized:
        return x
    if isinstance(x, Value) and x.data is None:
        raise Unsupported(f"it mixes quantized tensors with {x.dtype}")
    return fixed.from_floats(x.data if isinstance(x, Value) else x)


def promoted(*operands: Any) -> list[Any]:
    """Cast operands to one dtype that TOSA computes in. A Python float promotes fp16 to fp32."""
    kinds = [x.dtype if isinstance(x, Value) else type(x).__name__ for x in operands]
    if set(kinds) == {"float16"}:
        return list(operands)
    dtype = "float32" if any(kind.startswith("float") for kind in kinds) else "int32"
    if dtype == "int32" and any(isinstance(x, int) and abs(x) >= 2**31 for x in operands):
        raise Unsupported("it has a number that needs over 32 bits")
    return [x.cast(dtype) if isinstance(x, Value) else literal(x, dtype) for x in operands]


def binary(op: str, x: Any, y: Any) -> Value:
    if is_quantized(x, y):
        return fixed.aligned(op, _fixed(x), _fixed(y))
    return apply(op, *promoted(x, y))


def add(x: Any, y: Any) -> Value:
    return x if y is None else binary("ADD", x, y)


def sub(x: Any, y: Any) -> Value:
    return binary("SUB", x, y)


def mul(x: Any, y: Any) -> Any:
    if y is None or (not isinstance(y, Value) and y == 1):
        return x
    if not isinstance(x, Value):
        return mul(y, x) if isinstance(y, Value) else x * y
    if not is_quantized(x, y):
        return apply("MUL", *promoted(x, y))
    return fixed.multiply(_fixed(x), _fixed(y)) if isinstance(y, Value) else fixed.times(x, y)


def total(x: Value, dims: Sequence[int]) -> Value:
    """Sum over dims, and keep them with size 1."""
    return fixed.total(x, dims) if x.is_quantized else promoted(x, 0)[0].reduce("SUM", dims)


def mean(x: Value, dims: Sequence[int]) -> Value:
    return mul(total(x, dims), 1 / math.prod(x.shape[dim] for dim in dims))


def select(condition: Value, x: Any, y: Any) -> Value:
    return apply("SELECT", condition, x, y)


def matmul(x: Value, y: Value) -> Value:
    """Multiply two values of rank 2 or more, broadcasting their batch dims."""
    if x.dtype != y.dtype or not (x.tensor.is_float or (x.is_quantized and y.is_quantized)):
        raise Unsupported(f"it multiplies {x.dtype} by {y.dtype}; floats or quantized ones work")
    (rows, inner), columns = x.shape[-2:], y.shape[-1]
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    if math.prod(y.shape[:-2]) == 1:
        left, right = x.reshape(1, -1, inner), y.reshape(1, inner, columns)
    else:
        left, right = (v.expand(batch + v.shape[-2:]).reshape(-1, *v.shape[-2:]) for v in (x, y))
    zeros = [constant(v.zero, v.dtype) for v in (x, y)]
    shape = (*left.shape[:2], columns)
    inputs = [left.stored(), right.stored(), *zeros]
    result = Value.of(Tensor("MATMUL", sum_dtype(x), shape, inputs))
    if x.is_quantized:
        absmax = x.absmax * y.absmax * inner
        result = fixed.widen(summed(result, x.scale * y.scale, absmax))
    return result.reshape(*batch, rows, columns)


def sum_dtype(x: Value) -> str:
    """Return the accumulator type of TOSA's convolutions and MATMUL for this input."""
    return {"int8": "int32", "int16": "int48"}.get(x.dtype, "float32")


def summed(x: Value, scale: Any, absmax: float) -> Value:
    """Attach a scale and a magnitude bound to an accumulator.

    The bound is capped at the dtype's maximum, since TOSA leaves an overflow undefined anyway.
    """
    return fixed.scaled(x, scale, min(absmax, 2 ** (int(x.dtype[3:]) - 1) - 1))


def below_maximum(x: Value, dims: Sequence[int]) -> tuple[Value, float]:
    """Return max(x) - x, and a bound on the error in max(x). Only an int32 x has such an error."""
    if x.dtype != "int32":
        return sub(wide(x).reduce("MAX", dims), wide(x)), 0.0
    largest = fixed.rough_maximum(x, dims)
    below = sub(add(largest, largest.scale / 2), x)
    if largest.scale < 0.25:
        return below, largest.scale
    # Only elements near the maximum affect a softmax, so clip the rest and use a finer scale.
    near = binary("MINIMUM", below, 2 * largest.scale + 30)
    near = replace(near, low=0, high=(2 * largest.scale + 30) / near.scale)
    return below_maximum(mul(near, -1), dims)


def exp_of_minus(x: Value, bits: int) -> Value:
    return fixed.exp_of_minus(x, bits) if x.is_quantized else apply("EXP", apply("NEGATE", x))


def softmax(x: Value, dim: int, bits: int) -> Value:
    below, slack = below_maximum(x, [dim])
    exp_sum = total(terms := exp_of_minus(below, bits), [dim])
    if x.is_quantized:
        return mul(terms, fixed.inverse_power(exp_sum, 1, 0.99 * math.exp(-slack), bits))
    return mul(terms, apply("RECIPROCAL", exp_sum))


def log_softmax(x: Value, dim: int, bits: int) -> Value:
    below, _ = below_maximum(x, [dim])
    exp_sum = total(exp_of_minus(below, bits), [dim])
    log = fixed.log(exp_sum, bits) if x.is_quantized else apply("LOG", exp_sum)
    return sub(mul(below, -1), log)


def over_rms(x: Value, dims: Sequence[int], eps: float, bits: int) -> Value:
    if not x.is_quantized:
        return mul(x, apply("RSQRT", add(mean(mul(x, x), dims), eps)))
    count = math.prod(x.shape[dim] for dim in dims)
    x, root = fixed.block_normalize(x, dims, math.sqrt(eps))
    square = add(mean(mul(x, x), dims), mul(root, root))
    result = mul(x, fixed.inverse_power(square, 0.5, 1 / (256 * count), bits))
    absmax = min(1.01 * math.sqrt(count) / result.scale, result.absmax)
    return fixed.scaled(result, result.scale, absmax)
