"""Running one node of a lowered graph on the real runtime, as a program of its own."""

import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.utils._pytree as pytree
from torch.fx import Graph, Node
from torch.utils._sympy.value_ranges import ValueRanges

from depute.compiler.delegate import Delegate, cut
from depute.compiler.emit import emit
from depute.compiler.method import Method
from depute.compiler.portable import Kernels, legalize
from depute.format import pte
from depute.graph.nodes import fake_mode_of, user_inputs, user_outputs
from depute.runtime.module import Module, load

_loaded: "weakref.WeakKeyDictionary[Delegate, Module]" = weakref.WeakKeyDictionary()


def method_of(graph: Graph) -> Method:
    """A graph as a method that takes any sizes up to their bounds."""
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
    """Emit and load a graph, which this edits."""
    kernels = Kernels("depute")
    legalize(graph, kernels)
    contents = emit({"forward": method_of(graph)}, kernels)[0]
    return load(b"".join(pte.serialize(contents)), verify=False)


def to_torch(results: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    """The runtime's outputs as tensors with the dtypes of these nodes."""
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
    results = [
        graph.call_function(operator.getitem, (call, i)) for i in range(len(call.meta["val"]))
    ]
    for result, value in zip(results, call.meta["val"], strict=True):
        result.meta["val"] = value
    graph.output(tuple(results))
    return load_graph(graph)


def run_delegate(delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
    if delegate not in _loaded:
        _loaded[delegate] = load_delegate(delegate)
    return to_torch(_loaded[delegate].run(*inputs), user_outputs(delegate.graph))


def run_portable(node: Node, values: dict[Node, Any]) -> dict[Node, Any]:
    """The results that the graph uses, by node, given the values of the node's inputs."""
    piece = cut([node])
    results = load_graph(piece.graph).run(*(values[used] for used in piece.inputs))
    return dict(zip(piece.outputs, to_torch(results, piece.outputs), strict=True))
