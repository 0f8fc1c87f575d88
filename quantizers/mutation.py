"""Handles in-place ops and views before quantization.

PT2E's graphs are not functional, and a quantized copy of a tensor would miss a later write to it.
"""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from depute._torch import OpOverload, overload_name, schema_of
from depute.graph.nodes import arguments, leaves

_WAS_VIEW = "was_view"


def _aliases_input(node: Node) -> bool:
    if not isinstance(node.target, OpOverload):
        # This covers getitem on the result of a view op such as split.
        return node.op == "call_function" and any(map(_aliases_input, node.all_input_nodes[:1]))
    maybe = torch.Tag.maybe_aliasing_or_mutating in node.target.tags and "norm" not in node.name
    return maybe or any(result.alias_info for result in schema_of(node.target).returns)


def _writes(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable


def remove_in_place_ops(graph: Graph) -> None:
    """Turn `add_` into `add`, and so on, where nothing else can see the write."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.dropout_.default):
        if not node.args[2]:
            node.target = torch.ops.aten.dropout.default
    for node in filter(_writes, graph.nodes):
        op: Any = node.target
        source = node.args[0] if node.args else None
        packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        pure = getattr(packet, overload_name(op), None)
        if pure is None or schema_of(pure).is_mutable or torch.Tag.pointwise not in pure.tags:
            continue
        if not isinstance(source, Node) or source.op != "call_function" or _aliases_input(source):
            continue
        others = [user for user in source.users if user is not node]
        values = [used.meta.get("val") for used in node.all_input_nodes]
        if all(user < node and not _aliases_input(user) for user in others) and all(
            getattr(value, "dtype", None) == torch.float32 for value in values
        ):
            node.target = pure


def _written_arguments(node: Node) -> list[Node]:
    """Return the tensors that an op writes to. They need not come first, as `out=` shows."""
    if not _writes(node):
        return []
    pairs = zip(schema_of(node.target).arguments, arguments(node).values(), strict=True)
    written = (x for declared, x in pairs if declared.alias_info and declared.alias_info.is_write)
    return [x for given in written for x in leaves(given) if isinstance(x, Node)]


def written_memory(graph: Graph) -> set[Node]:
    """Return each tensor that shares its memory with one that some op writes to."""
    roots: dict[Node, Node] = {}
    for node in graph.nodes:
        sources = _written_arguments(node) or node.all_input_nodes
        roots[node] = roots[sources[0]] if sources and _aliases_input(node) else node
    written = {roots[x] for node in graph.nodes for x in _written_arguments(node)}
    return {node for node, root in roots.items() if root in written}


def has_hidden_writes(module: GraphModule) -> bool:
    """Whether an op writes to an intermediate tensor, or inside a region such as `no_grad`."""
    regions = [x for x in module.modules() if isinstance(x, GraphModule) and x is not module]
    return any(_writes(node) for region in regions for node in region.graph.nodes) or any(
        x.op == "call_function" and not _aliases_input(x) for x in written_memory(module.graph)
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
    """Undo `loosen_views` with `view_copy`, since `reshape` would make export trace again."""
    for node in graph.nodes:
        if node.meta.get(_WAS_VIEW) and node.target is torch.ops.aten.reshape.default:
            node.target = torch.ops.aten.view_copy.default
