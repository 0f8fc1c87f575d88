"""Emits a 2-D convolution, avoiding the settings that the HTP (Qualcomm's NPU) gets wrong.

Qualcomm documents none of these faults. They were found by comparing its emulator with PyTorch.
"""

import dataclasses
import operator

import torch

from depute.graph import Window
from depute.plugins import Unsupported
from depute_qualcomm.builder import OnnxBuilder, Value
from depute_qualcomm.rules.movement import sliced

MOST_DEPTHWISE_STRIDE = 3
# Most of the faults occur when the convolution's window is higher or wider than this.
_LARGEST_USUAL_KERNEL = 7


def needs_dense(w: Window) -> bool:
    """Whether a quantized depthwise convolution must be emitted as an ordinary one.

    The HTP miscomputes a strided depthwise convolution of 2 to 4 channels. With more channels, this
    raises Unsupported if the stride is too large to compile.
    """
    if 4 < w.groups == w.input_shape[1] and max(w.stride) > MOST_DEPTHWISE_STRIDE:
        raise Unsupported(f"quantized and depthwise, its stride is over {MOST_DEPTHWISE_STRIDE}")
    return 1 < w.groups == w.input_shape[1] <= 4 and max(w.stride) > 1


def dense(weight: torch.Tensor, groups: int) -> torch.Tensor:
    """Pad a depthwise weight with zeros, so that each output channel reads all input channels."""
    own = torch.eye(groups, dtype=weight.dtype).repeat_interleave(len(weight) // groups, 0)
    return weight * own[:, :, None, None]


def check_window(w: Window, is_quantized: bool) -> None:
    """Raise Unsupported for a convolution that has no known workaround."""
    if w.groups > 1 and max(w.dilation) > 1 and max(w.stride) > 1:
        raise Unsupported("with groups, the HTP takes a stride or a dilation, but not both")
    if w.result_shape[1] == w.input_shape[3] == 1 and any(w.before + w.after):
        raise Unsupported("the HTP is wrong for one output channel of a padded image of width 1")
    if w.transposed:
        if any(map(operator.gt, w.without("groups", "dilation").output_padding, w.before)):
            raise Unsupported("its output_padding is over its padding, which the HTP gets wrong")
    elif any(map(operator.ge, w.before, w.spans)):
        raise Unsupported("its padding is as wide as its window, which the HTP gets wrong")
    elif _is_large(w) and _is_depthwise(w) and 2 in w.dilation and not is_quantized:
        raise Unsupported("the HTP is wrong for a large depthwise kernel with a dilation of 2")


def convolve(g: OnnxBuilder, w: Window, image: Value, *parameters: Value) -> Value:
    """Emit the convolution and its workarounds. `parameters` are the weight and any bias."""
    if w.transposed:
        settings = {"pads": w.before + w.after, "output_padding": w.output_padding}
        return g.op("ConvTranspose", image, *parameters, strides=w.stride, **settings)
    is_quantized = bool(image.quantization)
    stride = (1, 1) if _has_wrong_stride(w, is_quantized) else w.stride
    extra = (0, int(_needs_another_column(dataclasses.replace(w, stride=stride))))
    pads = [*w.before, *map(operator.add, w.after, extra)]
    result = g.op(
        "Conv", image, *parameters, dilations=w.dilation, strides=stride, pads=pads, group=w.groups
    )
    for dim, count in enumerate(w.result_shape[2:]):
        step = w.stride[dim] // stride[dim]
        if step > 1 or extra[dim]:
            result = sliced(g, result, 2 + dim, 0, (count - 1) * step + 1, step)
    return result


def _is_depthwise(w: Window) -> bool:
    return bool(w.groups == w.input_shape[1] == w.result_shape[1])


def _is_large(w: Window) -> bool:
    return max(w.kernel) > _LARGEST_USUAL_KERNEL


def _is_one_padded_column(w: Window) -> bool:
    return w.result_shape[3] == 1 and any(w.before + w.after)


def _has_wrong_stride(w: Window, is_quantized: bool) -> bool:
    """Whether the HTP gets this stride wrong, so that a stride of 1 and a slice must replace it."""
    skips_absent_rows = w.input_shape[2] == 1 < w.stride[0]
    if skips_absent_rows or _is_one_padded_column(w) or (_is_large(w) and w.stride == (2, 2)):
        return True
    leaves_gaps = any(map(operator.gt, w.stride, w.kernel))
    # The HTP works on blocks of 32 channels, and runs different code if the last has at most 4.
    has_few_channels = 0 < w.groups % 32 <= 4 if is_quantized else w.groups == 1
    return _is_depthwise(w) and (leaves_gaps or has_few_channels)


def _needs_another_column(w: Window) -> bool:
    """Whether to pad one more column and drop its result, to avoid a faulty special case.

    There are three such cases. The HTP ignores the dilation of a window that fits in the width only
    once. With "same" padding, it splits an image of height 1 into 8 parts, and is wrong if a window
    reaches beyond the next part. And its code for a 9x9 window on three channels, as in SRCNN, is
    wrong on integers.
    """
    height, width = w.input_shape[2:]
    keeps_length = w.stride[1] == 1 and w.before[1] + w.after[1] == w.spans[1] - 1
    is_folded = keeps_length and height == 1 and width % 8 == 0
    reaches_too_far = is_folded and w.after[1] > width // 8
    is_special = keeps_length and w.kernel == (9, 9) and w.input_shape[1] == 3
    return reaches_too_far or is_special or (_is_one_padded_column(w) and w.dilation[1] > 1)
