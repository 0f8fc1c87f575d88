"""Convolutions in one or two dims."""

from typing import Any

import torch

from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_xnnpack.emitter import Emitter
from depute_xnnpack.layout import Value, as_images, from_images, image_sizes
from depute_xnnpack.rules.table import aten, clamping, constant, fused_clamp, per_side, window
from depute_xnnpack.rules.weights import filter_and_bias


def _filter(g: Emitter, weight: torch.Tensor, transposed: bool, groups: int) -> torch.Tensor:
    """[outputs, height, width, inputs of one group], from either of PyTorch's layouts."""
    weight = weight.unsqueeze(2) if weight.dim() == 3 else weight
    if transposed:
        weight = weight.to("meta") if g.trial else weight
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return weight.permute(0, 2, 3, 1)


@clamping(aten.convolution.default)
def convolution(
    g: Emitter,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    dims = weight.rank - 2
    if dims > 2:
        raise Unsupported(f"it convolves over {dims} dims; XNNPACK does 1 or 2")
    weights = _filter(g, constant(weight, "weight"), transposed, groups)
    outputs, *kernel, inputs = weights.shape
    stride, dilation = per_side(stride, dims, 1), per_side(dilation, dims, 1)
    if padding == "same":
        spans = [step * (size - 1) for step, size in zip(dilation, kernel, strict=True)]
        before, after = [span // 2 for span in spans], [span - span // 2 for span in spans]
    else:
        before = after = list(per_side(0 if padding == "valid" else padding, dims, 0))
    extra = per_side(output_padding if transposed else 0, dims, 0)
    if extra[0] >= stride[0] or extra[1] >= stride[1]:
        raise Unsupported(f"output_padding, {output_padding}, is not below the stride")
    images = as_images(g, x.value, dims)
    for i, side in enumerate(images.sizes[1:3] if transposed else ()):
        steps = side - 1 if isinstance(side, int) else 0
        shortest = steps * stride[i] + dilation[i] * (kernel[i] - 1) + 1 + extra[i] - 2 * before[i]
        if max(shortest, 1) < stride[i] - 1:
            raise Unsupported(f"a side of its result can be shorter than the stride, {stride[i]}")
    fields: dict[str, Any] = {
        **window(before, after, kernel, stride, dilation),
        "group_inputs": inputs,
        "group_outputs": outputs // groups,
        "groups": groups,
        "adjustment_height": extra[0],
        "adjustment_width": extra[1],
        "input": images,
        **filter_and_bias(g, x, weight, weights, bias, axis=int(transposed)),
    }
    kind, sizes = "ConvTranspose2d" if transposed else "Conv2d", image_sizes(g.result.shape, dims)
    return fused_clamp(g, lambda clamp: from_images(g, g.emit(kind, sizes, clamp=clamp, **fields)))


@clamping(aten.conv1d.default, aten.conv2d.default, aten.conv1d.padding, aten.conv2d.padding)
def conv(g: Emitter, *arguments: Any) -> Value:
    *others, groups = arguments
    return convolution(g, *others, False, 0, groups)


@clamping(aten.conv_transpose1d.default, aten.conv_transpose2d.input)
def conv_transpose(g: Emitter, *arguments: Any) -> Value:
    *others, output_padding, groups, dilation = arguments
    return convolution(g, *others, dilation, True, output_padding, groups)
