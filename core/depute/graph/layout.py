"""Choosing which 4-D tensors a backend keeps channels-last."""

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from depute.graph.nodes import call, constant_of, is_getitem, is_operator, tensors_of

aten = torch.ops.aten


def _is_image(node: Node) -> bool:
    return [tensor.dim() for tensor in tensors_of(node)][:1] == [4]


def choose_layout(graph: Graph, ops: Collection[Any], neutral: Collection[Any] = ()) -> None:
    """Keep tensors channels-last between the ops in `ops`, which need that layout.

    Each node gets `meta["is_channels_last"]`, which applies to its results and to its 4-D inputs
    that are not constants. Shapes and dims stay NCHW. Pointwise ops and the ops in `neutral` take
    the layout of their inputs. Other ops, and the graph's inputs and outputs, are row-major. Each
    change of layout is an `aten.clone` with a `memory_format`, to be lowered as a transpose.
    """
    converted: dict[Node, Node] = {}
    for node in list(graph.nodes):
        used = [source for source in node.all_input_nodes if constant_of(source) is None]
        nhwc = [source for source in used if source.meta.get("is_channels_last")]
        if is_getitem(node):
            node.meta["is_channels_last"] = bool(nhwc)
            continue
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        follows = is_operator(node) and (node.target in neutral or is_pointwise)
        # In channels-last, a non-constant input of lower rank would broadcast along the wrong dims.
        alike = all(_is_image(u) or all(t.numel() == 1 for t in tensors_of(u)) for u in used)
        wanted = _is_image(node) and (node.target in ops or (follows and alike and bool(nhwc)))
        node.meta["is_channels_last"] = wanted
        for source in filter(_is_image, used):
            if source.meta["is_channels_last"] != wanted:
                if source not in converted:
                    order = torch.channels_last if wanted else torch.contiguous_format
                    converted[source] = call(node, aten.clone.default, source, memory_format=order)
                    converted[source].meta["is_channels_last"] = wanted
                node.replace_input_with(source, converted[source])
