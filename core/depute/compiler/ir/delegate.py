"""The node target that stands for a partition once a backend has compiled it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, Node

from depute.graph.nodes import all_graphs
from depute.plugins import BackendInfo, DelegationSpec, PreprocessResult


@dataclass(eq=False)
class Delegate:
    """A compiled partition. A node with this as its target calls the backend."""

    plugin: BackendInfo
    spec: DelegationSpec
    # The partition's ops before compilation, for reports and verification. Runs use only the blob.
    graph: Graph
    result: PreprocessResult = field(init=False)
    # For each op's debug handle, the handles of the ops that the backend fused into that op.
    fused: dict[int, list[int]] = field(default_factory=dict)

    # Runs the compiled blob on the native runtime. Lowering sets this, so that users can call a
    # lowered graph from Python.
    runner: Callable[["Delegate", Sequence[Any]], Any] = field(init=False)

    __name__ = "call_delegate"

    def __call__(self, *inputs: Any) -> Any:
        return self.runner(self, inputs)


def delegate_nodes(root: Graph) -> list[Node]:
    """The nodes that call a delegate, including those inside branches and loops."""
    return [n for graph in all_graphs(root) for n in graph.nodes if isinstance(n.target, Delegate)]


def delegates_of(root: Graph) -> list[Delegate]:
    return [node.target for node in delegate_nodes(root)]


def all_nodes(root: Graph) -> list[Node]:
    """All nodes of a graph, including those inside branches, loops and partitions."""
    nodes = [node for graph in all_graphs(root) for node in graph.nodes]
    inside = (node.target.graph for node in nodes if isinstance(node.target, Delegate))
    return nodes + [node for graph in inside for node in graph.nodes]
