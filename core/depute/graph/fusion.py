"""Fusing a batch norm or an activation into the op that produces its input."""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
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


def can_absorb_norm(layer: Node) -> bool:
    """Whether a layer has one user, no fused activation, and its output channels in dim 1."""
    if layer.target not in _WEIGHTED or len(layer.users) > 1 or "clamp" in layer.meta:
        return False
    return bool(arguments(layer)["weight"].meta["val"].dim() == layer.meta["val"].dim())


def transposed_groups(layer: Node) -> int | None:
    """Return the group count of a transposed convolution, or None for any other layer."""
    given = arguments(layer)
    return given["groups"] if layer.target in _TRANSPOSED or given.get("transposed") else None


def scaled_channels(weight: Tensor, scale: Tensor, groups: int | None) -> Tensor:
    """Scale each output channel of a weight. `groups` is None unless the layer is transposed."""
    spatial = (1,) * (weight.dim() - 2)
    if groups is None:
        return weight * scale.view(-1, 1, *spatial)
    return (weight.unflatten(0, (groups, -1)) * scale.view(groups, 1, -1, *spatial)).flatten(0, 1)


def folded_norm(
    layer: Node,
    weight: Tensor,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    gain: Tensor | None,
    shift: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor] | None:
    """Return a layer's weight and bias with a batch norm folded in, or None if out of range."""
    dtype = torch.promote_types(weight.dtype, torch.float32)

    def wide(term: Tensor | None, absent: int = 0) -> Any:
        return absent if term is None else term.to(dtype)

    scale = wide(gain, 1) / torch.sqrt(wide(variance) + eps)
    groups = transposed_groups(layer)
    new_weight = scaled_channels(wide(weight), scale, groups).to(weight.dtype)
    new_bias = ((wide(bias) - wide(mean)) * scale + wide(shift)).to(weight.dtype)
    # In fp16 the folded weights can overflow or underflow, though the two separate ops do not.
    if weight.dtype == torch.float16 and weight.numel():
        rows = weight if groups is None else weight.unflatten(0, (groups, -1)).transpose(1, 2)
        peaks = wide(rows).reshape(len(scale), -1).abs().amax(1) * scale.abs()
        if ((peaks > 0) & (peaks < torch.finfo(weight.dtype).tiny)).any():
            return None
    is_finite = (new_weight.sum(dtype=dtype) + new_bias.sum(dtype=dtype)).isfinite()
    return (new_weight, new_bias) if is_finite else None


def fold_batch_norm(graph: Graph) -> None:
    """Fold inference batch norm into the constant weights of a convolution or a linear."""
    target = aten._native_batch_norm_legit_no_training.default
    for norm in graph.find_nodes(op="call_function", target=target):
        given = arguments(norm)
        layer = given["input"]
        if not can_absorb_norm(layer) or any(user.args[1] != 0 for user in norm.users):
            continue
        terms = [arguments(layer)[name] for name in ("weight", "bias")]
        terms += [given[name] for name in ("running_mean", "running_var", "weight", "bias")]
        if any(term is not None and constant_of(term) is None for term in terms):
            continue
        values: list[Any] = [*map(constant_of, terms), given["eps"]]
        if folded := folded_norm(layer, *values):
            set_arguments(
                layer,
                weight=add_constant(graph, folded[0], f"{layer.name}_weight"),
                bias=add_constant(graph, folded[1], f"{layer.name}_bias"),
            )
            note_fused(layer, [norm])
            replace(norm, [layer])
    remove_unused(graph)


def clamp_range(node: Node) -> tuple[float, float] | None:
    """Return the constant bounds of a ReLU or a clamp, or None for any other node."""
    low: Any
    high: Any
    if node.target is aten.relu.default:
        low, high = 0, None
    elif node.target is aten.relu6.default:
        low, high = 0, 6
    elif node.target in (aten.hardtanh.default, aten.clamp.default):
        _, low, high = arguments(node).values()
    else:
        return None
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if isinstance(low, Node) or isinstance(high, Node) or not low < high:
        return None
    return float(low), float(high)


def fuse_activations(graph: Graph, ops: Collection[Any]) -> None:
    """Remove each ReLU or clamp that is the only user of one of `ops`.

    The bounds are left as (low, high) in that op's `meta["clamp"]`. The backend must apply them.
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
