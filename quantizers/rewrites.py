"""Rewrites ops that have no quantized form into equivalent ops that have one."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from depute.graph.nodes import arguments, is_getitem
from depute.quantizers.attributes import add_buffer, attribute

aten = torch.ops.aten
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.chunk.default, aten.unbind.int)


def splits_to_slices(model: GraphModule, wanted: Callable[[Node], bool]) -> None:
    """Replace each split with slices, because a quantized op must have a single result."""
    for node in [node for node in model.graph.nodes if node.target in _SPLITS and wanted(node)]:
        source, *_, dim = arguments(node).values()
        unbinds = node.target is aten.unbind.int
        sizes = [1 if unbinds else part.shape[dim] for part in node.meta["val"]]
        if not all(isinstance(size, int) for size in sizes) or not all(map(is_getitem, node.users)):
            continue
        for item in node.users.copy():
            index = item.args[1] % len(sizes)
            start = sum(sizes[:index])
            item.target = aten.select.int if unbinds else aten.slice.Tensor
            item.args = (source, dim, start, *([] if unbinds else [start + sizes[index]]))
        model.graph.erase_node(node)


def batch_norms_to_convolutions(model: GraphModule, wanted: Callable[[Node], bool]) -> None:
    """Replace each batch norm that could not be folded with a depthwise 1x1 convolution."""
    for node in model.graph.find_nodes(op="call_function", target=aten.batch_norm.default):
        given, rank = arguments(node), node.meta["val"].dim()
        terms = [given[name] for name in ("running_mean", "running_var", "weight", "bias")]
        is_fixed = not given["training"] and all(x is None or x.op == "get_attr" for x in terms)
        if not is_fixed or rank not in (3, 4) or not wanted(node):
            continue
        values: list[Any] = [
            attribute(model, term).detach() if term else absent
            for term, absent in zip(terms, (0, 1, 1, 0), strict=True)
        ]
        mean, variance, gain, shift = values
        scale = gain / torch.sqrt(variance + given["eps"])
        with model.graph.inserting_before(node):
            weight = add_buffer(model, scale.view(-1, *(1,) * (rank - 1)))
            bias = add_buffer(model, shift - mean * scale)
        node.target = aten.conv1d.default if rank == 3 else aten.conv2d.default
        ones, zeros = [1] * (rank - 2), [0] * (rank - 2)
        node.args, node.kwargs = (given["input"], weight, bias, ones, zeros, ones, len(scale)), {}
