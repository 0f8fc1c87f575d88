"""Convolutions that read textures, and the dispatches that copy their inputs to textures."""

import math
from typing import Any

import torch

from depute.graph import max_size
from depute_vulkan.chains import Kernel, Term
from depute_vulkan.emitter import Emitter, Value
from depute_vulkan.rules.window import Geometry
from depute_vulkan.sizes import Shape
from depute_vulkan.views import Storage, View

# The longest side of a 3-D image that current GPUs allow.
_LONGEST_SIDE = 2048
# The most texel fetches per output. More would make the shader's loop too long for some drivers.
_MOST_FETCHES = 1 << 13


def _layers(channels: Any) -> Any:
    return (channels + 3) // 4


def _extent(shape: Shape) -> tuple[int, ...]:
    batch, channels, height, width = shape
    return tuple(map(max_size, (width, height, batch * _layers(channels))))


def _texture_of(g: Emitter, x: Value) -> Storage:
    """Return a texture that holds x.

    If a texture convolution computes x, it writes the texture too. Otherwise a copy is dispatched.
    """
    view: Any = g.reals(x)
    dispatch = next((d for d in reversed(g.dispatches) if d.result.storage is view.storage), None)
    if not (dispatch and dispatch.result == view and dispatch.kernel.shape == x.shape):
        copies = (d for d in g.dispatches if d.kernel.shader == "to_texture")
        dispatch = next((d for d in copies if d.chain.operands == [view]), None)
    if dispatch is None:
        texels = (x.shape[0] * _layers(x.shape[1]), *x.shape[2:])
        params = Geometry(texels).parameters(view, [x.shape[1]])
        kernel = Kernel("to_texture", [], [0, 1], params, math.prod(texels), shape=x.shape)
        g.write(x, g.allocate((), g.stored_dtype(x.dtype)), kernel)
        dispatch = g.dispatches[-1]
    result: Any = dispatch.result.storage
    dispatch.texture = dispatch.texture or result.texture(_extent(x.shape))
    return dispatch.texture


def convolution(
    g: Emitter, x: Value, weight: Value, groups: int, window: Geometry, shape: tuple[Any, ...]
) -> Value | None:
    """Lower a convolution on textures, or return None if it must use buffers."""
    data = weight.constant
    if data is None or weight.rank != 4 or window.transposed or not x.dtype.is_floating_point:
        return None
    outputs, inputs, taps = len(data), data.shape[1], math.prod(window.kernel)
    depthwise = groups == outputs and inputs == 1
    sides = (*_extent(x.shape), *_extent(shape))
    fetches = _layers(inputs) * taps
    fits = min(sides) > 0 and max(sides) <= _LONGEST_SIDE and fetches <= _MOST_FETCHES
    if not fits or not (depthwise or groups == 1):
        return None
    padding = (0, 0, 0, 0 if depthwise else -inputs % 4, 0, -outputs % 4)
    padded = torch.nn.functional.pad(data.flatten(2), padding)
    filters = g.weights(padded.unflatten(0, (-1, 4)).permute(0, 3, 2, 1))
    if padded.nbytes > g.binding_bytes:
        return None
    params = window.parameters(View.dense(None, x.shape), [outputs, _layers(inputs)])
    count = shape[0] * _layers(outputs) * shape[2] * _layers(shape[3])
    options = [0, 0, depthwise, 0, *window.options()]
    kernel = Kernel("texture_conv", [g.view(filters)], options, params, count, shape=shape)
    kernel.texture = _texture_of(g, x)
    return Value(Term(kernel), shape, x.dtype)
