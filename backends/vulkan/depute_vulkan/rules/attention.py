"""Attention as one shader, which never stores the score matrix and skips trailing masked keys."""

import math
from typing import Any

import torch

from depute.graph import broadcast_shape, max_size
from depute.partitioners import Attention
from depute.plugins import Unsupported
from depute_vulkan.chains import Kernel, Term, real
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.table import lanes_for, rule
from depute_vulkan.sizes import alignment
from depute_vulkan.views import View

# Some drivers end long shader loops early, so the work for one query row is limited: keys * (head
# size + _STEPS_OF_A_KEY) may be at most _MOST_STEPS.
_MOST_STEPS, _STEPS_OF_A_KEY = 14 << 20, 96
# If the values' head size exceeds this, the runtime may give each shader invocation twice as many
# output columns.
_TEAM_COLUMNS = 64


def _mask_ends(g: Emitter, mask: View) -> View:
    """Return, for each row of a mask, the position after its last unmasked key.

    Attention layers with the same mask reuse one dispatch for this.
    """
    *shape, keys = mask.shape
    sizes = [1 if stride == 0 else size for size, stride in zip(shape, mask.strides, strict=False)]
    rows = mask.strided(sizes, mask.strides[:-1])
    lanes = lanes_for(keys, contiguous=True)
    params = [keys, mask.strides[-1]]
    scans = (d for d in g.dispatches if d.kernel.shader == "mask_end")
    if done := next(
        (d for d in scans if (d.kernel.operands, d.kernel.params) == ([rows], params)), None
    ):
        return done.result.expanded(shape)
    kernel = Kernel("mask_end", [rows], [lanes], params, math.prod(sizes) * lanes)
    return g.view(Value(Term(kernel), tuple(sizes), torch.int32)).expanded(shape)


def _rows(x: View, shape: tuple[Any, ...]) -> View:
    """The first element of each row of x, broadcast to this shape."""
    return x.picked(range(len(x.shape) - 1)).expanded(shape)


@rule("scaled_dot_product_attention")
def attention(g: Emitter, query: Value, key: Value, value: Value, *args: Any, **kw: Any) -> Value:
    a = Attention.of(args, kw, both_masks=True)
    *batch, length, columns = g.result.shape
    keys, head_size = key.shape[-2:]
    if max_size(keys) * (max_size(head_size) + _STEPS_OF_A_KEY) > _MOST_STEPS:
        raise Unsupported(f"{max_size(keys)} keys of size {head_size} are too many for one pass")
    q, k, v = (g.reals(x) for x in (query, key, value))

    # The query heads that share a head of keys and values become the rows of one matrix.
    shared, group = tuple(batch), 1
    if a.enable_gqa:
        if key.shape[-3] != value.shape[-3]:
            raise Unsupported("its keys and its values have different numbers of heads")
        if key.shape[-3] != batch[-1]:
            shared, group = (*batch[:-1], key.shape[-3]), batch[-1] // int(key.shape[-3])
    operands = [_rows(q, (*batch, length))]
    operands += [x.picked(range(len(x.shape) - 2)).expanded(shared) for x in (k, v)]
    mask_stride = 0
    if a.mask is not None:
        scores = (*batch, length, keys)
        if tuple(broadcast_shape(a.mask.shape, scores)) != scores:
            raise Unsupported(f"its mask, {a.mask}, is larger than its scores")
        mask = g.view(a.mask).expanded(scores)
        operands += [_rows(mask, scores[:-1]), _mask_ends(g, mask)]
        mask_stride = mask.strides[-1]

    has_quads = [x.has_quads(-1) and alignment(x.shape[-1]) >= 4 for x in (q, k, v)]
    vectors = sum(has << slot for slot, has in enumerate(has_quads))
    is_wide = max_size(columns) > _TEAM_COLUMNS
    options = [a.mask is not None, a.is_causal, vectors, a.scale is None, is_wide]
    params = [group * length, columns, keys, head_size, length, real(a.scale or 0).source]
    params += [mask_stride, k.strides[-2], v.strides[-2], *(x.strides[-1] for x in (q, k, v))]
    kernel = Kernel("attention", operands, options, params, math.prod(shared))
    return Value(Term(kernel), g.result.shape, query.dtype)
