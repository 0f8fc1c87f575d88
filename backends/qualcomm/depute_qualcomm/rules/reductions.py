"""Reductions, softmax and norms for the HTP, Qualcomm's NPU."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.graph import base_name, named_dims
from depute.partitioners import Norm, Operand, affine_terms, batch_norm_terms
from depute.plugins import Unsupported
from depute_qualcomm.builder import OnnxBuilder, Value, sizes
from depute_qualcomm.rules.elementwise import exp
from depute_qualcomm.rules.table import axis_of, rule


@rule("sum sum.dim_IntList mean mean.dim amax max amin min", quantized=True)
def reduce(g: OnnxBuilder, x: Operand, dims: Any = None, keepdim: bool = False) -> Value:
    if x.rank > 4:
        raise Unsupported(f"{x} has rank {x.rank}, past the HTP's limit of 4 for reductions")
    name, axes = base_name(g.node).removeprefix("a"), named_dims(dims, len(sizes(x.shape)))
    if name == "mean":
        return mean(g, x, sizes(x.shape), axes)
    # On 8-bit integers, the HTP's maximum is wrong if its axes include one of size 1.
    if not (axes := [axis for axis in axes if sizes(x.shape)[axis] > 1]):
        return g.reshape(x, g.result.shape)
    emit = g.move if name in ("max", "min") else g.op
    return g.reshape(emit(f"Reduce{name.title()}", x, g.ints(axes)), g.result.shape)


def mean(g: OnnxBuilder, x: Any, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """Average a value of this shape along the axes, and give it the current result's shape.

    Axes of size 1 are skipped, since the HTP gets those wrong on 16-bit integers. A one-channel
    image first loses its channel dim, or the HTP would miscompute that image times its mean.
    """
    if not (axes := [axis for axis in axes if shape[axis] > 1]):
        return g.reshape(x, g.result.shape)
    if len(shape) == 4 and shape[1] == 1:
        x, axes = g.reshape(x, [shape[0], *shape[2:]]), [max(axis - 1, 0) for axis in axes]
    return g.reshape(g.op("ReduceMean", x, g.ints(axes)), g.result.shape)


def _around(x: Operand, dim: int) -> list[int]:
    """Return a rank-3 shape: the elements before a dim, that dim's size, and those after it."""
    axis, shape = axis_of(x, dim), sizes(x.shape)
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


@rule("softmax.int _softmax", quantized=True)
def softmax(g: OnnxBuilder, x: Operand, dim: int, _: Any) -> Value:
    if not x.quantization or x.dtype.itemsize == 2:
        raise Unsupported("the HTP's softmax is accurate only on 8-bit integers, or in attention")
    if x.rank <= 4:
        return g.op("Softmax", x, axis=axis_of(x, dim))
    return g.reshape(g.op("Softmax", g.reshape(x, _around(x, dim)), axis=1), x.shape)


@rule("log_softmax.int _log_softmax")
def log_softmax(g: OnnxBuilder, x: Operand, dim: int, _: Any) -> Value:
    """Build log_softmax from simpler ops: the HTP's LogSoftmax is wrong for far-apart inputs."""
    scores, middle = g.reshape(x, _around(x, dim)), g.ints([1])
    below = g.op("Sub", scores, g.op("ReduceMax", scores, middle))
    total = g.op("ReduceSum", exp(g, below), middle)
    return g.reshape(g.op("Sub", below, g.op("Log", total)), x.shape)


@rule("cumsum")
def cumsum(g: OnnxBuilder, x: Operand, dim: int) -> Value:
    one = g.array(torch.tensor(1, dtype=torch.int32))
    return g.reshape(g.op("CumSum", g.reshape(x, _around(x, dim)), one), x.shape)


def _parameter(g: OnnxBuilder, x: Operand | None, absent: float, count: int) -> Value:
    return g.floats(x.require_constant("weight").flatten() if x else torch.full((count,), absent))


def _per_channel(g: OnnxBuilder, value: Any, x: Operand, gain: Any, shift: Any) -> Value:
    for op, term, shape in affine_terms(gain, shift, x.rank):
        value = g.op(op.title(), value, g.floats(term.reshape(shape)))
    return g.read(value)


@rule("layer_norm rms_norm group_norm")
def norm(g: OnnxBuilder, x: Operand, *args: Any) -> Value:
    n = Norm.of(g, x, args)
    count = math.prod(x.shape[-len(n.dims) :]) if n.dims else math.prod(x.shape[1:]) // n.groups
    # A group norm is a layer norm over each group, followed by its weight and bias per channel.
    terms = [_parameter(g, n.weight if n.dims else None, 1, count)]
    terms += [_parameter(g, n.bias if n.dims else None, 0, count)] if n.centered else []
    kind = "LayerNormalization" if n.centered else "RMSNormalization"
    rows = g.reshape(x, [1, math.prod(x.shape) // count, count])
    y = g.reshape(g.op(kind, rows, *terms, epsilon=n.eps), x.shape)
    if n.dims:
        return y
    return _per_channel(g, y, x, *(p and p.require_constant("weight") for p in (n.weight, n.bias)))


@rule("_native_batch_norm_legit_no_training")
def batch_norm(g: OnnxBuilder, x: Operand, *args: Any) -> list[Value]:
    return [_per_channel(g, x, x, *batch_norm_terms(args))]
