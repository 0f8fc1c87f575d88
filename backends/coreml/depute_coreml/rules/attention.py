"""Attention, as two matmuls and a softmax.

Core ML's fused op is avoided, because it gives wrong results on iOS 26 and can crash in BNNS,
Apple's CPU library.
"""

import math
from typing import Any

import numpy as np
import torch

from depute.partitioners import Attention, Operand
from depute.plugins import Unsupported
from depute_coreml.builder import BOOL, FP16, FP32, MilBuilder
from depute_coreml.rules.elementwise import scaled
from depute_coreml.rules.reduction import reduce
from depute_coreml.rules.table import rule

# The value added to a masked score. It is finite, and adding a score to it does not overflow.
_HIDDEN_IN_FP16, _HIDDEN_IN_FP32 = -30000.0, -1e30
# A row of an fp16 mask is shifted up to a maximum of 0 if its maximum is below this. Otherwise,
# adding such large negative values would round away the low bits of the scores.
_COARSE = -16.0


@rule("scaled_dot_product_attention")
def attention(g: MilBuilder, q: Operand, k: Operand, v: Operand, *args: Any, **kwargs: Any) -> Any:
    a = Attention.of(args, kwargs)
    for x in (k, v):
        is_grouped = a.enable_gqa and x.rank == q.rank and x.shape[:-3] == q.shape[:-3]
        if x.shape[:-2] != q.shape[:-2] and not is_grouped:
            raise Unsupported(f"it broadcasts {x} against {q}")
    if not g.fp16:
        # PyTorch keeps the scores in fp32 even for fp16 tensors.
        g.real = FP32
    # Apply the scale in two parts. The query is multiplied by a power of two, which is exact, so
    # that the scores do not overflow fp16. The scores get the rest. `slack` lets that be one
    # division by a slightly rounded divisor, which adds less error than two multiplications.
    factor = a.factor(q.shape[-1])
    power = 2.0 ** math.floor(math.log2(abs(factor) or 1))
    scores = _by_heads(g, g.cast(scaled(g, g.get(q), power), g.real), q, k, transpose=True)
    scores = g.cast(scaled(g, scores, factor / power, slack=2**-12), g.real)
    bias = is_empty = None
    if a.is_causal:
        sizes = q.shape[-2], k.shape[-2]
        bias = g.once(("causal", *sizes, g.real), lambda: _hiding(g, _causal(g, *sizes)))
    elif a.mask is not None:
        mask = g.get(a.mask)
        bias, is_empty = g.once(("mask", mask, g.real), lambda: _bias(g, mask, a.mask.dtype))
    scores = scores if bias is None else g.emit("add", x=scores, y=bias)
    result = _by_heads(g, g.emit("softmax", x=scores, axis=-1), q, v, transpose=False)
    # PyTorch gives zeros for a query that sees no key.
    return result if is_empty is None else g.emit("select", cond=is_empty, a=0.0, b=result)


def _by_heads(g: MilBuilder, left: Any, q: Operand, right: Operand, transpose: bool) -> Any:
    """Multiply a value that has the query's heads and rows by the keys or by the values.

    Query heads that share a head of `right` are stacked as the rows of one matrix. Repeating
    `right` instead would copy the KV cache, through a tensor of rank 5.
    """
    if right.shape[:-2] == q.shape[:-2]:
        return g.emit("matmul", x=left, y=right, transpose_y=transpose)
    inner, columns = right.shape[:-3:-1] if transpose else right.shape[-2:]
    length = q.shape[-2]
    rows = int(q.shape[-3]) // int(right.shape[-3]) * length if isinstance(length, int) else -1
    stacked = g.reshape(left, (*right.shape[:-2], rows, inner))
    product = g.emit("matmul", x=stacked, y=right, transpose_y=transpose)
    return g.reshape(product, (*q.shape[:-1], columns))


def _causal(g: MilBuilder, rows: Any, columns: Any) -> Any:
    if isinstance(rows, int) and isinstance(columns, int):
        return g.const(torch.ones(rows, columns).tril(), BOOL)
    everything = g.emit("fill", shape=g.ints([rows, columns]), value=True)
    return g.emit("band_part", x=everything, lower=-1, upper=0)


def _hiding(g: MilBuilder, allowed: Any) -> Any:
    """Convert a boolean mask to the term that is added to the scores."""
    hidden = _HIDDEN_IN_FP16 if g.real is FP16 else _HIDDEN_IN_FP32
    return g.emit("mul", x=g.emit("sub", x=1.0, y=g.cast(allowed, g.real)), y=hidden)


def _bias(g: MilBuilder, mask: Any, dtype: torch.dtype) -> tuple[Any, Any]:
    """Return the term that a mask adds to the scores, and which rows are fully masked."""
    top = reduce(g, "max", g.cast(mask, g.real), -1)
    if dtype == torch.bool:
        return _hiding(g, mask), g.emit("equal", x=top, y=0.0)
    is_empty = g.emit("equal", x=top, y=-math.inf)
    if g.real is not FP16:
        return mask, is_empty
    # Shifting a row leaves its softmax unchanged. The shift is finite, so it never makes a NaN.
    finite = g.emit("maximum", x=top, y=float(np.finfo(FP16).min))
    shift = g.emit("select", cond=g.emit("less", x=top, y=_COARSE), a=finite, b=0.0)
    return g.emit("maximum", x=g.emit("sub", x=mask, y=shift), y=_HIDDEN_IN_FP16), is_empty
