"""Merging an op into the one before it."""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from depute.graph.nodes import (
    add_constant,
    arguments,
    constant_of,
    note_fused,
    remove_unused,
    replace,
    set_arguments,
)

aten = torch.ops.aten

_TRANSPOSED = (
    aten.conv_transpose1d.default,
    aten.conv_transpose2d.input,
    aten.conv_transpose3d.input,
)
_WEIGHTED = (
    *_TRANSPOSED,
    *(getattr(aten, f"conv{n}d").default for n in "123"),
    *(getattr(aten, f"conv{n}d").padding for n in "123"),
    aten.convolution.default,
    aten.linear.default,
)


def _scaled_weight(layer: Node, scale: torch.Tensor) -> torch.Tensor | None:
    """The layer's weight with each output channel scaled, if dim 1 of its result is channels."""
    given = arguments(layer)
    weight = constant_of(given["weight"])
    if weight is None or weight.dim() != layer.meta["val"].dim():
        return None
    spatial = (1,) * (weight.dim() - 2)
    wide = weight.to(scale.dtype)
    if layer.target in _TRANSPOSED or given.get("transposed"):
        groups = given["groups"]
        scaled = wide.unflatten(0, (groups, -1)) * scale.view(groups, 1, -1, *spatial)
        return scaled.flatten(0, 1).to(weight.dtype)
    return (wide * scale.view(-1, 1, *spatial)).to(weight.dtype)


def fold_batch_norm(graph: Graph) -> None:
    """Fold inference batch norm into the constant weights of a convolution or a linear."""
    target = aten._native_batch_norm_legit_no_training.default
    for norm in graph.find_nodes(op="call_function", target=target):
        given = arguments(norm)
        layer = given["input"]
        if layer.target not in _WEIGHTED or len(layer.users) > 1:
            continue
        names = ("running_mean", "running_var", "weight", "bias")
        terms = [*(given[name] for name in names), arguments(layer)["bias"]]
        if any(user.args[1] != 0 for user in norm.users) or any(
            term is not None and constant_of(term) is None for term in terms
        ):
            continue
        dtype = torch.promote_types(layer.meta["val"].dtype, torch.float32)
        values: list[Any] = [
            absent if (value := constant_of(term)) is None else value.to(dtype)
            for term, absent in zip(terms, (0, 1, 1, 0, 0), strict=True)
        ]
        mean, variance, gain, shift, old_bias = values
        scale = gain / torch.sqrt(variance + given["eps"])
        weight = _scaled_weight(layer, scale)
        if weight is None:
            continue
        bias = ((old_bias - mean) * scale + shift).to(weight.dtype)
        # A narrow dtype could overflow where the two steps would not.
        if not (weight.sum(dtype=dtype) + bias.sum(dtype=dtype)).isfinite():
            continue
        set_arguments(
            layer,
            weight=add_constant(graph, weight, f"{layer.name}_weight"),
            bias=add_constant(graph, bias, f"{layer.name}_bias"),
        )
        note_fused(layer, [norm])
        replace(norm, [layer])
    remove_unused(graph)


def clamp_range(node: Node) -> tuple[float, float] | None:
    """The fixed bounds that a node clamps to, if that is all that it does."""
    bounds: tuple[Any, Any]
    if node.target is aten.relu.default:
        bounds = (0, None)
    elif node.target is aten.relu6.default:
        bounds = (0, 6)
    elif node.target in (aten.hardtanh.default, aten.clamp.default):
        _, low, high = arguments(node).values()
        bounds = (low, high)
    else:
        return None
    low, high = (x if x is not None else end for x, end in zip(bounds, _UNBOUNDED, strict=True))
    if isinstance(low, Node) or isinstance(high, Node) or not low < high:
        return None
    return float(low), float(high)


_UNBOUNDED = (-math.inf, math.inf)


def fuse_activations(graph: Graph, ops: Collection[Any]) -> None:
    """Remove each ReLU or clamp that is the only user of one of `ops`.

    Its bounds are left as (low, high) in that node's `meta["clamp"]`. The backend must apply them.
    """
    for node in list(graph.nodes):
        bounds = clamp_range(node)
        if bounds is None:
            continue
        source = node.all_input_nodes[0]
        if (
            source.target in ops
            and len(source.users) == 1
            and "clamp" not in source.meta
            and source.meta["val"].dtype == node.meta["val"].dtype
        ):
            source.meta["clamp"] = bounds
            note_fused(source, [node])
            replace(node, source)
