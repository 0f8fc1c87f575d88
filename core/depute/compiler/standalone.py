"""Runs part of a graph on the native runtime, as a program of its own.

Verification uses this to find a wrong op, and cost-based partitioning uses it to time candidates.
"""

import math
import operator
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Node

from depute._torch import ValueRanges, pytree
from depute.compiler.emit.file import emit
from depute.compiler.ir.delegate import Delegate
from depute.compiler.ir.method import Method
from depute.compiler.ir.subgraphs import cut
from depute.compiler.lowering.partitioning import lower
from depute.compiler.lowering.portable import Kernels, legalize
from depute.errors import Error
from depute.format import pte
from depute.graph.nodes import fake_mode_of, user_inputs, user_outputs
from depute.graph.sizes import example_of
from depute.plugins import Partitioner
from depute.runtime.module import Module, load

_loaded: "weakref.WeakKeyDictionary[Delegate, Module]" = weakref.WeakKeyDictionary()


def method_of(graph: Graph) -> Method:
    """Wrap a graph as a method that accepts any input sizes up to their upper bounds."""
    inputs = tuple(user_inputs(graph))
    shape_env = fake_mode_of(graph).shape_env
    known = shape_env.var_to_range if shape_env else {}
    return Method(
        graph,
        pytree.tree_structure((inputs, {})),
        pytree.tree_structure(tuple(user_outputs(graph))),
        [node.name for node in inputs],
        {s: ValueRanges(min(r.lower, 0), r.upper) for s, r in known.items() if r.is_int},
    )


def load_graph(graph: Graph) -> Module:
    """Compile a graph and load it into the runtime. The graph is edited in the process."""
    kernels = Kernels("depute")
    legalize(graph, kernels)
    contents = emit({"forward": method_of(graph)}, kernels)[0]
    return load(b"".join(pte.serialize(contents)), verify=False)


def to_torch(results: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    """Convert the runtime's outputs to tensors with the dtypes of the nodes in `like`."""
    return [
        torch.from_numpy(result).to(node.meta["val"].dtype)
        if isinstance(result, np.ndarray)
        else result
        for result, node in zip(results, like, strict=True)
    ]


def load_delegate(delegate: Delegate) -> Module:
    graph = Graph()
    inputs = []
    for node in user_inputs(delegate.graph):
        inputs.append(graph.placeholder(node.name))
        inputs[-1].meta["val"] = node.meta["val"]
    call = graph.call_function(delegate, tuple(inputs))
    call.meta["val"] = tuple(node.meta["val"] for node in user_outputs(delegate.graph))
    results = []
    for index, value in enumerate(call.meta["val"]):
        results.append(graph.call_function(operator.getitem, (call, index)))
        results[-1].meta["val"] = value
    graph.output(tuple(results))
    return load_graph(graph)


def run_delegate(delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
    if delegate not in _loaded:
        _loaded[delegate] = load_delegate(delegate)
    return to_torch(_loaded[delegate].run(*inputs), user_outputs(delegate.graph))


def run_portable(node: Node, values: dict[Node, Any]) -> dict[Node, Any]:
    """Run one node on the portable kernels. Inputs and results are both keyed by node."""
    subgraph = cut([node])
    results = load_graph(subgraph.graph).run(*(values[used] for used in subgraph.inputs))
    return dict(zip(subgraph.outputs, to_torch(results, subgraph.outputs), strict=True))


_BUDGET_SECONDS = 0.05
_MIN_RUNS = 3


def time_nodes(nodes: Sequence[Node], partitioners: Sequence[Partitioner]) -> float:
    """The best time of a few runs in seconds, at the example's sizes. Infinite if a run fails."""
    subgraph = cut(nodes)
    inputs = [example_of(node.meta["val"]) for node in subgraph.inputs]
    # The runtime takes NumPy arrays faster than tensors, but NumPy has no bfloat16.
    inputs = [x.numpy() if torch.is_tensor(x) and x.dtype != torch.bfloat16 else x for x in inputs]
    times: list[float] = []
    try:
        lower({"forward": method_of(subgraph.graph)}, {"forward": partitioners}, Kernels("depute"))
        module = load_graph(subgraph.graph)
        while len(times) < _MIN_RUNS or sum(times) < _BUDGET_SECONDS:
            start = time.perf_counter()
            module.run(*inputs)
            times.append(time.perf_counter() - start)
    except Error:
        return math.inf
    return min(times)
