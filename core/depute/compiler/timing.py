"""Timing some of a graph's nodes on the real runtime, as a program of their own."""

import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from depute.compiler.delegate import cut
from depute.compiler.delegation import lower
from depute.compiler.isolate import load_graph, method_of
from depute.compiler.portable import Kernels
from depute.errors import Error
from depute.plugins import Partitioner

_BUDGET_SECONDS = 0.05
_LEAST_RUNS = 3


def _made_up(value: Any) -> Any:
    """Zero is an index into anything."""
    if not isinstance(value, torch.Tensor):
        return optimization_hint(value, fallback=1)
    shape = [optimization_hint(size, fallback=1) for size in value.shape]
    tensor = torch.full(shape, 0.5 if value.is_floating_point() else 0, dtype=value.dtype)
    return tensor if value.dtype == torch.bfloat16 else tensor.numpy()


def time_nodes(nodes: Sequence[Node], partitioners: Sequence[Partitioner]) -> float:
    """The best time of a few runs, in seconds, at the example's sizes. Infinite if they fail."""
    piece = cut(nodes)
    inputs = [_made_up(node.meta["val"]) for node in piece.inputs]
    times: list[float] = []
    try:
        lower({"forward": method_of(piece.graph)}, {"forward": partitioners}, Kernels("depute"))
        module = load_graph(piece.graph)
        while len(times) < _LEAST_RUNS or sum(times) < _BUDGET_SECONDS:
            start = time.perf_counter()
            module.run(*inputs)
            times.append(time.perf_counter() - start)
    except Error:
        return math.inf
    return min(times)
