"""Linear layers, convolutions and matmuls."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from depute.graph import quantize_bias, window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import check_int8, factors
from depute_cadence.instructions import Matrix, Value
from depute_cadence.rules.table import channels_last, floats_of, rules, window

# A longer dot product could overflow its int32 accumulator.
_MAX_K = 2**15


def _check_k(count: int) -> None:
    if count > _MAX_K:
        raise Unsupported(f"its dot products have {count} terms; an int32 sum holds {_MAX_K}")


def _channel_table(
    g: Emitter, x: Operand, weight: Operand, bias: Operand | None, folds_zero: bool = True
) -> np.ndarray:
    q, channels = weight.quantization, weight.shape[0]
    if weight.constant is None or q is None or weight.dtype != torch.int8 or not q.is_symmetric:
        raise Unsupported(f"its weight, {weight}, is not a constant in symmetric int8")
    _check_k(math.prod(weight.shape[1:]))
    scales = q.channel_scales(0, channels).double() * check_int8(x).scale
    reals = floats_of(bias, "bias", 0, channels)
    if len(reals) != channels:
        raise Unsupported(f"its bias, {bias}, does not have one item for each channel")
    offsets = quantize_bias(reals, scales).long()
    if folds_zero and not g.trial:
        offsets -= check_int8(x).zero_point * weight.constant.flatten(1).sum(1)
    by_channel = factors(scales / check_int8(g.result).scale)
    return np.concatenate([offsets.numpy(), *by_channel.T]).astype("<i4")


@rules.quantized("linear")
def linear(g: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    if weight.rank != 2:
        raise Unsupported(f"its weight, {weight}, is not a matrix")
    table = _channel_table(g, x, weight, bias)
    # The order of the rows does not matter, so only the last dim must be innermost.
    order = [*(dim for dim in x.value.order if dim != x.rank - 1), x.rank - 1]
    shape = Matrix(1, math.prod(x.shape[:-1]), x.shape[-1], weight.shape[0])
    rows = g.dense(x.value, order)
    return g.emit("linear", g.new(order), rows, weight.value, table=table, shape=shape)


@rules.quantized("convolution conv1d conv2d conv1d.padding conv2d.padding")
def conv(g: Emitter, x: Operand, weight: Operand, bias: Operand | None, *_: Any) -> Value:
    given = window_of(g.node).without("transposed")
    source, dims, order = x.value, given.dims, channels_last(x, given.dims)
    if source.unpadded and source.unpadded[0].view.shape[:-dims] == x.shape[:-dims]:
        source, more = source.unpadded
        shape = (*given.input_shape[:2], *source.view.shape[-dims:])
        before = tuple(a + b for a, b in zip(given.before, more[-dims:], strict=True))
        given = dataclasses.replace(given, input_shape=shape, before=before)
    w = window(given)
    is_depthwise = 1 < w.groups == w.in_channels == w.out_channels
    table = _channel_table(g, x, weight, bias, folds_zero=not is_depthwise)
    taps = range(2, weight.rank)
    return g.emit(
        "depthwise" if is_depthwise else "conv",
        g.new(order),
        g.dense(source, order),
        g.dense(weight.value, [1, *taps, 0] if is_depthwise else [0, *taps, 1]),
        table=table,
        scratch=None if is_depthwise else g.new(shape=[math.prod(weight.shape[1:])]),
        shape=w,
        x_zero=check_int8(x).zero_point,
    )


@rules.quantized("matmul mm bmm")
def matmul(g: Emitter, x: Operand, y: Operand) -> Value:
    qx, qy = check_int8(x), check_int8(y)
    _check_k(x.shape[-1])
    left = x.value.view if x.rank > 1 else x.value.view[None]
    right = y.value.view.mT if y.rank > 1 else y.value.view[None]
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = Matrix(math.prod(batch), left.shape[-2], x.shape[-1], right.shape[-2])
    if right.dim() == 2:
        shape = Matrix(1, shape.batch * shape.rows, shape.k, shape.columns)
    else:
        left, right = left.expand(*batch, -1, -1), right.expand(*batch, -1, -1)
    return g.emit(
        "matmul",
        g.new(),
        g.dense(x.value.seen_as(left)),
        g.dense(y.value.seen_as(right)),
        table=factors(qx.scale * qy.scale / check_int8(g.result).scale),
        shape=shape,
        x_zero=qx.zero_point,
        y_zero=qy.zero_point,
    )
