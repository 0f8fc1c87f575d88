"""Group norm, instance norm, and layer norm over the channels of an image."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from depute.partitioners import Norm, Operand
from depute.plugins import Unsupported
from depute_xnnpack.emitter import Emitter
from depute_xnnpack.layout import Value, in_order, is_static, reshaped
from depute_xnnpack.rules.table import as_float32, aten, binary, rules, unary, value_of


def _affine(g: Emitter, x: Value, weight: Any, bias: Any, shape: Sequence[Any]) -> Value:
    for kind, term in (("Multiply", weight), ("Add", bias)):
        if term is not None:
            x = binary(g, kind, x, reshaped(g, term.value, shape))
    return x


def _last(g: Emitter, x: Value, dim: int) -> Value:
    """Return the same value, stored with this dim last."""
    order = (*(other for other in x.order if other != dim), dim)
    return Value(in_order(g, x, order), order)


@rules.op("layer_norm")
def layer_norm(g: Emitter, x: Operand, shape: Any, weight: Any, bias: Any, eps: float) -> Value:
    # Accept a layer norm only if its input is probably a channels-last image. Declining that one
    # would cost a transpose before it and after it. Other layer norms are just as fast on the
    # runtime's built-in kernel.
    is_moved = x.node.target in (aten.permute.default, aten.transpose.int)
    if len(shape) != 1 or (g.trial and x.rank != 4 and not is_moved):
        raise Unsupported("the core's kernel is as fast")
    rows = unary(g, "Standardize", _last(g, x.value, x.rank - 1), scalar=as_float32(eps))
    return _affine(g, rows, weight, bias, x.shape[-1:])


@rules.op("group_norm")
def group_norm(g: Emitter, x: Operand, groups: Any, weight: Any, bias: Any, eps: float) -> Value:
    batch, channels, groups, eps = x.shape[0], int(x.shape[1]), int(groups), as_float32(eps)
    if x.value.axis(1) != x.rank - 1 and is_static(x.shape[1:]):
        length = math.prod(x.shape[2:]) * (channels // groups)
        rows = _last(g, reshaped(g, x.value, (batch, groups, length)), 2)
        result = reshaped(g, unary(g, "Standardize", rows, scalar=eps), x.shape)
        return _affine(g, result, weight, bias, (channels, *(1,) * (x.rank - 2)))
    order = (0, *(dim for dim in x.value.order if dim > 1), 1)
    terms = {
        "weight": value_of(g, weight or torch.ones(channels)).buffer,
        "bias": value_of(g, bias or torch.zeros(channels)).buffer,
    }
    images = Value(in_order(g, x.value, order), order)
    return unary(g, "GroupNorm", images, groups=groups, eps=eps, **terms)


@rules.op("native_group_norm")
def native_group_norm(g: Emitter, x: Operand, weight: Any, bias: Any, *rest: Any) -> list[Value]:
    *_, groups, eps = rest
    return [group_norm(g, x, groups, weight, bias, eps)]


@rules.op("instance_norm")
def instance_norm(g: Emitter, x: Operand, *args: Any) -> Value:
    norm = Norm.of(g, x, args)
    return group_norm(g, x, norm.groups, norm.weight, norm.bias, norm.eps)
