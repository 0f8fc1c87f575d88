"""Extracts nodes into a subgraph, and replaces them with a delegate call."""

import heapq
import operator
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import Graph, Node

from depute.compiler.ir.delegate import Delegate
from depute.graph.nodes import (
    PROVENANCE,
    constant_of,
    inherit,
    is_getitem,
    is_number,
    outputs,
    with_getitems,
    writes,
)
from depute.graph.sizes import InputSizes


@dataclass
class Cut:
    """A subgraph copied out of a graph. The lists hold nodes of the original graph."""

    graph: Graph
    members: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    held: list[Node]


def cut(nodes: Sequence[Node], held: Collection[Node] = ()) -> Cut:
    """Copy nodes, given in graph order, into a graph of their own.

    `held` lists the mutable buffers that the backend will store and update itself.
    """
    members = with_getitems(nodes)
    inside = set(members)
    outer = nodes[0].graph
    read = dict.fromkeys(u for node in members for u in node.all_input_nodes if u not in inside)
    new_values = {b: v for b, v in writes(outer).items() if b in held} if held else {}

    graph = Graph()
    copies: dict[Node, Any] = {}

    def declare(node: Node, *keys: str) -> None:
        copies[node] = new = graph.placeholder(node.name)
        new.target = new.name
        new.meta = {key: node.meta[key] for key in ("val", *keys) if key in node.meta}

    for node in (*(n for n in read if constant_of(n) is not None), *held):
        declare(node, "constant", "declared", "state")
    inputs = [node for node in read if node not in copies and not is_number(node)]
    for node in inputs:
        declare(node)
    # A size that follows from the inputs' shapes is recomputed inside, rather than passed in.
    if numbers := [node for node in read if is_number(node)]:
        last_input = copies[inputs[-1]] if inputs else None
        sizes = InputSizes(graph) if last_input else None
        for node in numbers:
            if sizes and (computed := sizes.node_for(node.meta["val"])) is not None:
                copies[node] = computed
                continue
            with graph.inserting_after(last_input) if last_input else graph.inserting_before(None):
                declare(node)
            last_input = copies[node]
            inputs.append(node)
    for node in members:
        copies[node] = graph.node_copy(node, copies.__getitem__)

    results = [n for n in members if _is_used_outside(n, inside, list(new_values.values()))]
    output = graph.output(tuple(copies[node] for node in (*new_values.values(), *results)))
    output.meta["writes"] = tuple(copies[buffer].name for buffer in new_values)
    return Cut(graph, members, inputs, results, list(held))


def _is_used_outside(node: Node, inside: set[Node], kept: list[Node]) -> bool:
    """Whether a value is used outside the subgraph.

    `kept` has the new values of the buffers that the backend stores. Updating one is not a use.
    """
    return any(
        user not in inside
        and (user.op != "output" or not kept or outputs(node.graph).count(node) > kept.count(node))
        for user in node.users
    )


def order_with(graph: Graph, groups: Sequence[Sequence[Node]]) -> list[Any] | None:
    """Sort the nodes topologically, with each group of nodes replaced by its index in `groups`.

    The order stays close to the present one. The result is None if the groups form a cycle.
    """
    unit: dict[Node, Any] = {n: i for i, group in enumerate(groups) for n in with_getitems(group)}
    position: dict[Any, int] = {}
    users: dict[Any, set[Any]] = defaultdict(set)
    waiting: dict[Any, int] = defaultdict(int)
    for index, node in enumerate(graph.nodes):
        item = unit.get(node, node)
        position[item] = index
        for source in {unit.get(used, used) for used in node.all_input_nodes} - {item}:
            if item not in users[source]:
                users[source].add(item)
                waiting[item] += 1
    by_position = {index: item for item, index in position.items()}
    ready = sorted(index for item, index in position.items() if not waiting[item])
    order = []
    while ready:
        order.append(item := by_position[heapq.heappop(ready)])
        for user in users[item]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, position[user])
    return order if len(order) == len(position) else None


def fuse(graph: Graph, cuts: Mapping[Delegate, Cut]) -> None:
    """Replace each cut's nodes with a call of its delegate."""
    entries = list(cuts.items())
    order = order_with(graph, [[n for n in c.members if not is_getitem(n)] for _, c in entries])
    assert order is not None
    output = graph.output_node()
    held = {buffer for _, subgraph in entries for buffer in subgraph.held}
    kept = {buffer: value for buffer, value in writes(graph).items() if buffer not in held}
    rest = outputs(graph)[len(output.meta.get("writes", ())) :]
    output.args = ((*kept.values(), *rest),)
    output.meta["writes"] = tuple(buffer.name for buffer in kept)

    replaced: dict[Node, Node] = {}
    for item in order:
        if isinstance(item, Node):
            if item.op == "call_function":
                output.prepend(item)
            continue
        delegate, subgraph = entries[item]
        with graph.inserting_before(output):
            inputs = tuple(replaced.get(node, node) for node in subgraph.inputs)
            call = graph.call_function(delegate, inputs, name=delegate.plugin.name)
            call.meta = {key: v for key, v in subgraph.members[0].meta.items() if key in PROVENANCE}
            call.meta["val"] = tuple(node.meta["val"] for node in subgraph.outputs)
            for index, old in enumerate(subgraph.outputs):
                replaced[old] = new = graph.call_function(operator.getitem, (call, index))
                new.meta["val"] = old.meta["val"]
                inherit(new, old)
                old.replace_all_uses_with(new)
        for node in reversed(subgraph.members):
            graph.erase_node(node)
