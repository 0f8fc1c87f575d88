"""Records the intermediate values of a run, both in PyTorch and on the runtime."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from depute._torch import pytree
from depute.compiler.ir.interpreter import Interpreter, copies
from depute.graph.nodes import user_outputs
from depute.runtime.module import Module

_MOST_ORDERS = 24


def values_in_pytorch(
    way: type[Interpreter], graph: Graph, inputs: Sequence[Any]
) -> tuple[dict[Node, Any], list[Any]]:
    """Run the graph with the interpreter `way`. Return each node's value, and the outputs.

    The values are in execution order. A node that runs several times keeps its first value.
    """
    values: dict[Node, Any] = {}

    class Recorder(way):  # type: ignore[valid-type, misc]
        def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
            flat = map(pytree.tree_leaves, ((node.args, node.kwargs), (args, kwargs)))
            for used, value in zip(*flat, strict=False):
                if isinstance(used, Node) and used.op != "call_function":
                    values.setdefault(used, value)
            result = super().operator(node, args, kwargs)
            values.setdefault(node, result)
            return result

    with torch.random.fork_rng(devices=[]):
        return values, Recorder().run(graph, copies(inputs))[: len(user_outputs(graph))]


@dataclass
class Shown:
    """The values that an instruction produced the first time that it ran."""

    results: list[Any] = field(default_factory=list)
    # The intermediate values that the instruction's backend logged, each with its debug handle.
    inner: list[tuple[int, Any]] = field(default_factory=list)


def values_on_runtime(
    module: Module, method: str, inputs: Sequence[Any]
) -> tuple[dict[int, Shown], list[Any]]:
    """Return each instruction's values, keyed by its index in execution order, and the outputs."""
    native, logged = module._native, list[tuple[int, int, Any]]()
    native.watch(logged)
    native.record(True)
    try:
        outputs = module.run(*copies(inputs), method=method)
    finally:
        events = native.record(False)
        native.watch(None)
    found: dict[int, Shown] = {}
    inner: list[tuple[int, Any]] = []
    # Each logged item is (position, handle, array). An instruction's results have a negative
    # handle, and their `position` is the index of that instruction's event in `events`.
    for (position, is_result), group in itertools.groupby(logged, lambda x: (x[0], x[1] < 0)):
        if is_result:
            found.setdefault(events[position][1], Shown([array for *_, array in group], inner))
            inner = []
        else:
            inner += [(handle, array) for _, handle, array in group]
    return found, outputs


def arrangements(array: Any, like: Any) -> Iterator[torch.Tensor]:
    """The ways to view a logged array with the shape of `like`, as a backend may permute dims."""
    got = torch.from_numpy(array).squeeze()
    if not isinstance(like, torch.Tensor) or got.numel() != like.numel():
        return
    if got.is_floating_point() and like.is_floating_point():
        got = got.to(like.dtype)
    if got.dtype != like.dtype:
        return
    yield got.reshape(like.shape)
    sizes = like.squeeze().shape
    if sorted(sizes) == sorted(got.shape):
        choices = [[dim for dim, own in enumerate(got.shape) if own == size] for size in sizes]
        orders = (order for order in itertools.product(*choices) if len(set(order)) == len(order))
        for order in itertools.islice(orders, _MOST_ORDERS):
            if list(order) != sorted(order):
                yield got.permute(order).reshape(like.shape)
