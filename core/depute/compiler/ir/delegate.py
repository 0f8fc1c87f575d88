"""A partition that a backend has compiled, as the graph holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, Node

from depute.graph.nodes import (
    all_graphs,
)
from depute.plugins import BackendInfo, DelegationSpec, PreprocessResult


@dataclass(eq=False)
class Delegate:
    """The target of the node that calls a partition."""

    plugin: BackendInfo
    spec: DelegationSpec
    # The partition as it was cut out, for reports and for finding a wrong answer. It never runs
    # in the blob's place.
    graph: Graph
    result: PreprocessResult = field(init=False)
    # For a debug handle, those of the ops that the backend's passes and rules merged into its op.
    fused: dict[int, list[int]] = field(default_factory=dict)

    # Runs the blob on the runtime. The staged API sets it, for users who call a lowered graph.
    runner: Callable[["Delegate", Sequence[Any]], Any] = field(init=False)

    __name__ = "call_delegate"

    def __call__(self, *inputs: Any) -> Any:
        return self.runner(self, inputs)


def delegate_nodes(root: Graph) -> list[Node]:
    """The calls of partitions, including those inside branches and loops."""
    return [n for graph in all_graphs(root) for n in graph.nodes if isinstance(n.target, Delegate)]


def delegates_of(root: Graph) -> list[Delegate]:
    return [node.target for node in delegate_nodes(root)]
