"""Reductions and norms."""

import math
from typing import Any

import torch

from depute.graph import named_dims
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_qualcomm.builder import OnnxBuilder, Value, sizes
from depute_qualcomm.rules.elementwise import exp
from depute_qualcomm.rules.table import aten, axis_of, rule


def _reduction(kind: str, *ops: Any, quantized: bool = True) -> None:
    def lower(g: OnnxBuilder, x: Operand, dims: Any = None, keepdim: bool = False) -> Value:
        if x.rank > 4:
            raise Unsupported(f"{x} has rank {x.rank}, past the HTP's limit of 4 for reductions")
        axes = named_dims(dims, len(sizes(x.shape)))
        emit = g.move if kind in ("ReduceMax", "ReduceMin") else g.op
        return g.reshape(emit(kind, x, g.ints(axes)), g.result.shape)

    rule(*ops, quantized=quantized)(lower)


_reduction("ReduceSum", aten.sum.dim_IntList, aten.sum.default)
_reduction("ReduceMean", aten.mean.dim, aten.mean.default)
_reduction("ReduceMax", aten.amax.default, aten.max.default)
_reduction("ReduceMin", aten.amin.default, aten.min.default)


def _around(x: Operand, dim: int) -> list[int]:
    """Its sizes before, at and after a dim."""
    axis, shape = axis_of(x, dim), sizes(x.shape)
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


@rule(aten.softmax.int, aten._softmax.default, quantized=True)
def softmax(g: OnnxBuilder, x: Operand, dim: int, _: Any) -> Value:
    if x.rank <= 4:
        return g.op("Softmax", x, axis=axis_of(x, dim))
    return g.reshape(g.op("Softmax", g.reshape(x, _around(x, dim)), axis=1), x.shape)


@rule(aten.log_softmax.int, aten._log_softmax.default)
def log_softmax(g: OnnxBuilder, x: Operand, dim: int, _: Any) -> Value:
    """The HTP's own is wrong for scores that are far apart."""
    scores, middle = g.reshape(x, _around(x, dim)), g.ints([1])
    below = g.op("Sub", scores, g.op("ReduceMax", scores, middle))
    total = g.op("ReduceSum", exp(g, below), middle)
    return g.reshape(g.op("Sub", below, g.op("Log", total)), x.shape)


@rule(aten.cumsum.default)
def cumsum(g: OnnxBuilder, x: Operand, dim: int) -> Value:
    one = g.array(torch.tensor(1, dtype=torch.int32))
    return g.reshape(g.op("CumSum", g.reshape(x, _around(x, dim)), one), x.shape)


def _parameter(g: OnnxBuilder, x: Operand | None, absent: float, count: int) -> Value:
    return g.floats(x.require_constant("weight").flatten() if x else torch.full((count,), absent))


def _rows(x: Operand, normalized: list[int]) -> list[int]:
    count = math.prod(normalized)
    return [1, math.prod(x.shape) // count, count]


@rule(aten.layer_norm.default)
def layer_norm(g: OnnxBuilder, x: Operand, shape: Any, weight: Any, bias: Any, eps: float) -> Value:
    rows = _rows(x, shape)
    affine = _parameter(g, weight, 1, rows[-1]), _parameter(g, bias, 0, rows[-1])
    return g.reshape(g.op("LayerNormalization", g.reshape(x, rows), *affine, epsilon=eps), x.shape)


@rule(aten.rms_norm.default)
def rms_norm(g: OnnxBuilder, x: Operand, shape: Any, weight: Any, eps: float) -> Value:
    rows = _rows(x, shape)
    gain = _parameter(g, weight, 1, rows[-1])
    return g.reshape(g.op("RMSNormalization", g.reshape(x, rows), gain, epsilon=eps), x.shape)


def _per_channel(g: OnnxBuilder, value: Any, x: Operand, gain: Any, shift: Any) -> Value:
    for kind, term in (("Mul", gain), ("Add", shift)):
        if term is not None:
            value = g.op(kind, value, g.floats(term.reshape(-1, *[1] * (x.rank - 2))))
    return g.read(value)


@rule(aten.group_norm.default)
def group_norm(g: OnnxBuilder, x: Operand, groups: int, *rest: Any) -> Value:
    weight, bias, eps, _ = rest
    count = math.prod(x.shape[1:]) // groups
    normal = layer_norm(g, x, [count], None, None, eps)
    return _per_channel(g, normal, x, *(p and p.require_constant("weight") for p in (weight, bias)))


@rule(aten._native_batch_norm_legit_no_training.default)
def batch_norm(g: OnnxBuilder, x: Operand, *rest: Any) -> list[Value]:
    *terms, _, eps = rest
    gain, shift, mean, variance = (
        term.require_constant("statistic").float() if term else absent
        for term, absent in zip(terms, (1, 0, 0, 1), strict=True)
    )
    scale = gain / (variance + eps) ** 0.5
    return [_per_channel(g, x, x, scale, shift - mean * scale)]
