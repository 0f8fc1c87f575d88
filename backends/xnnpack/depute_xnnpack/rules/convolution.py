"""Convolutions in one or two dims."""

from typing import Any

import torch

from depute.graph import window_of
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack.emitter import Emitter
from depute_xnnpack.layout import Value, as_images, from_images, image_sizes
from depute_xnnpack.rules.table import aten, clamping, fused_clamp, window
from depute_xnnpack.rules.weights import filter_and_bias

CONVOLUTIONS = (
    *(aten.conv1d.default, aten.conv2d.default, aten.conv1d.padding, aten.conv2d.padding),
    *(aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.convolution.default),
)


def _filter(g: Emitter, weight: torch.Tensor, transposed: bool, groups: int) -> torch.Tensor:
    """Permute a PyTorch weight to [outputs, height, width, inputs of one group]."""
    weight = weight.unsqueeze(2) if weight.dim() == 3 else weight
    if transposed:
        weight = weight.to("meta") if g.trial else weight
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return weight.permute(0, 2, 3, 1)


@clamping(*CONVOLUTIONS)
def convolution(g: Emitter, x: Operand, weight: Operand, bias: Operand | None, *_: Any) -> Value:
    dims, w = weight.rank - 2, window_of(g.node).as_2d()
    weights = _filter(g, weight.require_constant("weight"), w.transposed, w.groups)
    stride, extra = w.stride, w.output_padding
    if extra[0] >= stride[0] or extra[1] >= stride[1]:
        raise Unsupported(f"output_padding, {list(extra[-dims:])}, is not below the stride")
    for i, side in enumerate(w.input_shape[2:] if w.transposed else ()):
        gaps = side - 1 if isinstance(side, int) else 0
        shortest = gaps * stride[i] + w.spans[i] + extra[i] - 2 * w.before[i]
        if max(shortest, 1) < stride[i] - 1:
            raise Unsupported(f"a side of its result can be shorter than the stride, {stride[i]}")
    fields: dict[str, Any] = {
        **window(w.before, w.after, w.kernel, stride, w.dilation),
        "group_inputs": weights.shape[3],
        "group_outputs": weights.shape[0] // w.groups,
        "groups": w.groups,
        "adjustment_height": extra[0],
        "adjustment_width": extra[1],
        "input": as_images(g, x.value, dims),
        **filter_and_bias(g, x, weight, weights, bias, axis=int(w.transposed)),
    }
    kind, sizes = "ConvTranspose2d" if w.transposed else "Conv2d", image_sizes(g.result.shape, dims)
    return fused_clamp(g, lambda clamp: from_images(g, g.emit(kind, sizes, clamp=clamp, **fields)))
