"""Cutting a graph into groups that can each run as one call."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping

from torch.fx import Node

from depute.graph.nodes import constant_of, is_getitem
from depute.graph.quantization import with_conversions


def computed_from_constants(nodes: Iterable[Node]) -> list[Node]:
    """Return the ops among `nodes` that depend on no input, such as a weight's dequantize."""
    found: dict[Node, None] = {}
    for node in nodes:
        sources = node.all_input_nodes
        is_fixed = all(source in found or constant_of(source) is not None for source in sources)
        if node.op == "call_function" and is_fixed:
            found[node] = None
    return list(found)


def needing_fp32(nodes: Collection[Node]) -> dict[Node, str]:
    """Return those of `nodes` that an fp16-only backend must decline, each with the reason."""
    among = set(nodes)
    return {
        node: f"it needs fp32, for {op.meta['needs_fp32']}"
        for op in nodes
        if "needs_fp32" in op.meta
        for node in with_conversions(op)
        if node in among
    }


def acyclic_groups(
    nodes: Iterable[Node], accepted: Container[Node], leaders: Mapping[Node, Node] | None = None
) -> list[list[Node]]:
    """Split the accepted ones of `nodes`, which are in graph order, into the fewest groups.

    Each group must be able to run as one call, so no path may leave a group and come back to it. A
    node's level is the most times that any path to it steps from an accepted node to one that is
    not. The accepted nodes of each level form a group. Levels never decrease along a path, so no
    path comes back. No grouping has fewer groups, since the path with the most such steps needs one
    for each level. Finding the levels takes one pass over the edges.

    `leaders` maps a node to another node whose group it must join. A node that is computed only
    from constants joins the group of its first user.
    """
    # For each node, the lowest level that an accepted user of the node can have.
    level: dict[Node, int] = {}
    inside: dict[Node, None] = {}
    for node in nodes:
        used = [source for source in node.all_input_nodes if source in level]
        if node in accepted or (is_getitem(node) and used and used[0] in inside):
            inside[node] = None
        leaving = node not in inside
        level[node] = max((level[u] + (leaving and u in inside) for u in used), default=0)
    movable = set(computed_from_constants(inside))
    for node in reversed(inside):
        if leaders and node in leaders:
            level[node] = level[leaders[node]]
        elif node in movable and node.users and all(user in level for user in node.users):
            level[node] = min(level[user] - (user not in inside) for user in node.users)
    groups: dict[int, list[Node]] = defaultdict(list)
    for node in inside:
        if not is_getitem(node):
            groups[level[node]].append(node)
    return [groups[index] for index in sorted(groups)]
