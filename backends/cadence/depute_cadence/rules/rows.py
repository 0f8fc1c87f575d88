"""Softmax and the norms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from depute.partitioners import Norm, Operand
from depute.plugins import Unsupported
from depute_cadence.emitter import Emitter
from depute_cadence.fixed_point import check_int8, factors
from depute_cadence.instructions import Matrix, Value
from depute_cadence.rules.table import floats_of, rules

# The log-softmax and norm kernels compute in 1/256ths of the result's scale, and round at the end.
_FINE = 256


def _along(
    g: Emitter, kind: str, x: Operand, dims: Sequence[int], table: np.ndarray, longest: int
) -> Value:
    order = [*(dim for dim in x.value.order if dim not in dims), *dims]
    length = math.prod(x.shape[dim] for dim in dims)
    if length > longest:
        raise Unsupported(f"its rows have {length} elements; the most is {longest}")
    shape = Matrix(1, math.prod(x.shape) // length, length)
    rows, zero = g.dense(x.value, order), check_int8(x).zero_point
    return g.emit(kind, g.new(order), rows, table=table.astype("<i4"), shape=shape, x_zero=zero)


@rules.quantized("softmax.int _softmax log_softmax.int _log_softmax")
def softmax(g: Emitter, x: Operand, dim: int, dtype: object) -> Value:
    if dtype not in (None, False, torch.float32):
        raise Unsupported(f"it converts to {dtype}")
    scale, out_scale = check_int8(x).scale, check_int8(g.result).scale
    kind = "log_softmax" if "log" in str(g.node.target) else "softmax"
    # The kernel computes the logarithm in base 2, in units of 2^-24.
    output = 1 / out_scale if kind == "softmax" else _FINE * math.log(2) / 2**24 / out_scale
    exponentials = np.rint(np.exp(-np.arange(256) * scale) * 2**30)
    table = np.concatenate([*factors([_FINE * scale / out_scale, output]), exponentials])
    return _along(g, kind, x, [dim % x.rank] if x.rank else [], table, longest=2**20)


@rules.quantized("layer_norm rms_norm")
def norm(g: Emitter, x: Operand, *args: Any) -> Value:
    n = Norm.of(g, x, args)
    count, out_scale = math.prod(x.shape[dim] for dim in n.dims), check_int8(g.result).scale
    # Convert eps and the weights to the kernel's fixed-point units. It holds count^2 * variance in
    # units of 2^-16, and normalized values in units of 2^-22.
    epsilon = n.eps * (count / check_int8(x).scale) ** 2 * 2**16
    gains = floats_of(n.weight, "weight", 1, count).numpy() * _FINE / 2**22 / out_scale
    biases = np.rint(floats_of(n.bias, "bias", 0, count).numpy() * _FINE / out_scale)
    if not 0 <= epsilon < 2**61 or not np.abs(biases).max() < 2**31:
        raise Unsupported("its eps or its bias is too large for the scales of its tensors")
    head = np.array([round(epsilon)], "<u8").view("<i4")
    table = np.concatenate([head, np.column_stack([factors(gains), biases]).ravel()])
    kind = "layer_norm" if n.centered else "rms_norm"
    return _along(g, kind, x, [x.rank + dim for dim in n.dims], table, longest=2**14)
