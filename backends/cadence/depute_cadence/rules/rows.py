"""Softmax and the norms."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import factors, int8_steps
from depute_cadence.rules.table import aten, floats_of, rules
from depute_cadence.steps import Matrix, Value

# These kernels round last from this fraction of a step.
_FINE = 256


def _along(
    g: Emitter, kind: str, x: Operand, dims: Sequence[int], table: np.ndarray, longest: int
) -> Value:
    order = [*(dim for dim in x.value.order if dim not in dims), *dims]
    length = math.prod(x.shape[dim] for dim in dims)
    if length > longest:
        raise Unsupported(f"its rows have {length} elements; the most is {longest}")
    shape = Matrix(1, math.prod(x.shape) // length, length)
    rows, zero = g.dense(x.value, order), int8_steps(x).zero_point
    return g.emit(kind, g.new(order), rows, table=table.astype("<i4"), shape=shape, x_zero=zero)


@rules.quantized(aten.softmax.int, aten._softmax.default)
@rules.quantized(aten.log_softmax.int, aten._log_softmax.default)
def softmax(g: Emitter, x: Operand, dim: int, dtype: object) -> Value:
    if dtype not in (None, False, torch.float32):
        raise Unsupported(f"it converts to {dtype}")
    scale, step = int8_steps(x).scale, int8_steps(g.result).scale
    kind = "log_softmax" if "log" in str(g.node.target) else "softmax"
    # The kernel has the logarithm in base 2, in units of 2^-24.
    output = 1 / step if kind == "softmax" else _FINE * math.log(2) / 2**24 / step
    exponentials = np.rint(np.exp(-np.arange(256) * scale) * 2**30)
    table = np.concatenate([*factors([_FINE * scale / step, output]), exponentials])
    return _along(g, kind, x, [dim % x.rank] if x.rank else [], table, longest=2**20)


@rules.quantized(aten.layer_norm.default)
def layer_norm(
    g: Emitter,
    x: Operand,
    shape: Sequence[int],
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
) -> Value:
    count, step = math.prod(shape), int8_steps(g.result).scale
    # The kernel has count^2 times the variance in units of 2^-16, and normal values in 2^-22.
    epsilon = eps * (count / int8_steps(x).scale) ** 2 * 2**16
    gains = floats_of(weight, "weight", 1, count).numpy() * _FINE / 2**22 / step
    biases = np.rint(floats_of(bias, "bias", 0, count).numpy() * _FINE / step)
    if not 0 <= epsilon < 2**61 or not np.abs(biases).max() < 2**31:
        raise Unsupported("its eps or its bias is too large for the steps of its tensors")
    head = np.array([round(epsilon)], "<u8").view("<i4")
    table = np.concatenate([head, np.column_stack([factors(gains), biases]).ravel()])
    kind = "rms_norm" if g.node.target is aten.rms_norm.default else "layer_norm"
    return _along(g, kind, x, range(x.rank - len(shape), x.rank), table, longest=2**14)


@rules.quantized(aten.rms_norm.default)
def rms_norm(
    g: Emitter, x: Operand, shape: Sequence[int], weight: Operand | None, eps: float
) -> Value:
    return layer_norm(g, x, shape, weight, None, eps)
