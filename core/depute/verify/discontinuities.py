"""Classifies discontinuous ops, such as argmax, whose result a tiny rounding error can change."""

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute.graph.nodes import base_name, is_getitem, producer, tensors_of

_CASTS = {"_to_copy", "to", "type_as", "copy", "convert_element_type"}
_ROUNDINGS = {"round", "floor", "ceil", "trunc", "fix"}
_THRESHOLDS = {
    *("lt", "le", "gt", "ge", "sign", "heaviside", "threshold", "hardshrink"),
    *("floor_divide", "remainder", "fmod", "frac", "bucketize", "searchsorted"),
}
_RANKINGS = {
    *("argmax", "argmin", "argsort", "sort", "topk", "kthvalue", "max", "min", "median"),
    *(f"max_pool{rank}d_with_indices" for rank in "123"),
}


def _reads_floats(node: Node) -> bool:
    return any(x.is_floating_point() for used in node.all_input_nodes for x in tensors_of(used))


def _gives_integers(node: Node) -> bool:
    return any(not (x.is_floating_point() or x.is_complex()) for x in tensors_of(node))


def is_cast(node: Node) -> bool:
    return base_name(node) in _CASTS


def rounds_to_integer(node: Node) -> bool:
    """Whether an op rounds floats to whole numbers, whatever the result's dtype."""
    truncates = is_cast(node) and _gives_integers(node) and node.meta["val"].dtype != torch.bool
    return (truncates or base_name(node) in _ROUNDINGS) and _reads_floats(node)


def ranks(node: Node) -> bool:
    """Whether an op gives indices that depend on the order of floats, as argmax does."""
    return base_name(node) in _RANKINGS and _gives_integers(node) and _reads_floats(node)


def is_discontinuous(node: Node) -> bool:
    name = base_name(node)
    has_threshold = name in _THRESHOLDS or (name == "div" and node.kwargs.get("rounding_mode"))
    return bool(has_threshold and _reads_floats(node)) or rounds_to_integer(node) or ranks(node)


def is_selection(node: Node) -> bool:
    """Whether a value is the indices of an op such as topk, or has a data-dependent size."""
    if ranks(producer(node) if is_getitem(node) else node):
        return isinstance(node.meta["val"], torch.Tensor) and _gives_integers(node)
    return base_name(node) in ("nonzero", "masked_select", "index") and any(
        free_unbacked_symbols(x.shape) for x in tensors_of(node)
    )


def is_layer(node: Node) -> bool:
    """Whether an op sums many inputs into each result, as a matmul or a convolution does."""
    name = base_name(node)
    return name.startswith(("conv", "scaled_dot", "plain_attention")) or name in _LAYERS


_LAYERS = {"linear", "mm", "bmm", "addmm", "baddbmm", "matmul", "einsum", "lstm", "gru"}
