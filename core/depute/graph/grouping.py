"""Cutting a graph into groups that can each run as one call."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from torch.fx import Node

from depute.graph.nodes import is_getitem


def acyclic_groups(
    nodes: Iterable[Node], accepted: Container[Node], leaders: Mapping[Node, Node] | None = None
) -> list[list[Node]]:
    """Split the accepted ones of `nodes`, which are in graph order, into the fewest groups.

    A node's level is the most times that any path to it leaves the accepted nodes. A level is a
    group: paths never go down a level, so none returns to a group, and no grouping can have fewer
    than the longest path needs. One pass over the edges. `leaders` maps a node to another node
    whose group it must join.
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
    for node in reversed(inside):
        if leaders and node in leaders:
            level[node] = level[leaders[node]]
    groups: dict[int, list[Node]] = defaultdict(list)
    for node in inside:
        if not is_getitem(node):
            groups[level[node]].append(node)
    return [groups[index] for index in sorted(groups)]
