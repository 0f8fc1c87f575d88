"""Which values depend on random numbers, and so cannot be compared with PyTorch's."""

from torch.fx import Graph, Node

from depute.compiler.delegate import Delegate
from depute.compiler.folding import is_random
from depute.compiler.tolerance import all_nodes
from depute.graph.nodes import (
    State,
    bodies_of,
    is_getitem,
    producer,
    state_of,
    user_inputs,
    user_outputs,
    writes,
)


def random_nodes(graphs: list[Graph]) -> set[Node]:
    """Those that do in this run, or through a buffer in a later one."""
    tainted: set[Node] = set()
    states: set[State] = set()
    known = None
    while known != (len(tainted), len(states)):
        known = len(tainted), len(states)
        for graph in graphs:
            _spread(graph, tainted, states)
    return tainted


def _spread(graph: Graph, tainted: set[Node], states: set[State]) -> None:
    for node in graph.nodes:
        if isinstance(node.target, Delegate):
            inputs = zip(user_inputs(node.target.graph), node.args, strict=True)
            tainted.update(inner for inner, outer in inputs if outer in tainted)
            _spread(node.target.graph, tainted, states)
        elif is_getitem(node) and isinstance(delegate := producer(node).target, Delegate):
            if user_outputs(delegate.graph)[node.args[1]] in tainted:
                tainted.add(node)
        elif (
            state_of(node) in states
            or not tainted.isdisjoint(node.all_input_nodes)
            or any(map(is_random, (node, *(n for g in bodies_of(node) for n in all_nodes(g)))))
        ):
            tainted.add(node)
    states.update(
        s for b, value in writes(graph).items() if value in tainted and (s := state_of(b))
    )
