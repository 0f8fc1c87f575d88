"""Handles in-place ops and views before quantization.

PT2E's graphs are not functional, and a quantized copy of a tensor would miss a later write to it.
"""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from depute._torch import overload_name, schema_of
from depute.compiler.capture.aliasing import aliased_input, is_in_place, written_memory

_WAS_VIEW = "was_view"


def remove_in_place_ops(graph: Graph) -> None:
    """Turn `add_` into `add`, and so on, where nothing else can see the write."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.dropout_.default):
        if not node.args[2]:
            node.target = torch.ops.aten.dropout.default
    for node in filter(is_in_place, graph.nodes):
        op: Any = node.target
        source = node.args[0] if node.args else None
        packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        pure = getattr(packet, overload_name(op), None)
        if pure is None or schema_of(pure).is_mutable or torch.Tag.pointwise not in pure.tags:
            continue
        if not isinstance(source, Node) or source.op != "call_function" or aliased_input(source):
            continue
        others = [user for user in source.users if user is not node]
        values = [used.meta.get("val") for used in node.all_input_nodes]
        if all(user < node and not aliased_input(user) for user in others) and all(
            getattr(value, "dtype", None) == torch.float32 for value in values
        ):
            node.target = pure


def has_hidden_writes(module: GraphModule) -> bool:
    """Whether an op writes to an intermediate tensor, or inside a region such as `no_grad`."""
    regions = [x for x in module.modules() if isinstance(x, GraphModule) and x is not module]
    return any(is_in_place(node) for region in regions for node in region.graph.nodes) or any(
        x.op == "call_function" and not aliased_input(x) for x in written_memory(module.graph)
    )


def loosen_views(graph: Graph) -> None:
    """Turn `view` into `reshape` wherever no write goes through it.

    `view` works only for the strides that tracing saw. Quantized tensors may have other strides,
    and so may attention's result once the weights need no gradients.
    """
    written = written_memory(graph)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        if node not in written:
            node.target, node.meta[_WAS_VIEW] = torch.ops.aten.reshape.default, True


def loose_views_to_copies(graph: Graph) -> None:
    """Turn the `reshape` nodes of `loosen_views` into `view_copy`.

    If they stayed `reshape`, export would have to trace the graph again.
    """
    for node in graph.nodes:
        if node.meta.get(_WAS_VIEW) and node.target is torch.ops.aten.reshape.default:
            node.target = torch.ops.aten.view_copy.default
