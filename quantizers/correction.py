"""Bias correction: adjusts each layer's bias to cancel the mean error of its rounded weights."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from depute.compiler.capture.aliasing import written_memory
from depute.quantizers.attributes import add_buffer, attribute, evaluate
from depute.quantizers.observers import Weights

# Under this `node.meta` key, a corrected layer keeps the attribute name of its original bias.
EXACT_BIAS = "exact_bias"


class _Mean(torch.nn.Module):
    """Accumulates a layer's mean input. Images whose size differs from the first's are skipped."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank, self.count = rank, 0
        self.total: Any = None

    def forward(self, x: Tensor) -> None:
        if not x.numel():
            return
        items = x.detach().reshape(-1, *x.shape[-self.rank :])
        if self.total is None:
            self.total = torch.zeros(items.shape[1:])
        if self.total.shape == items.shape[1:]:
            self.total += items.sum(0)
            self.count += len(items)


def _is_correctable(model: GraphModule, node: Node) -> bool:
    if node.op != "call_function" or len(node.args) < 3:
        return False
    weight, bias = node.args[1:3]
    if getattr(weight, "op", "") != "call_module" or getattr(bias, "op", "") != "get_attr":
        return False
    observer = attribute(model, weight)
    is_stored = weight.args[0].op == "get_attr"
    return isinstance(observer, Weights) and observer.scheme.is_static and is_stored


@contextlib.contextmanager
def mean_inputs(prepared: GraphModule) -> Iterator[dict[str, Tensor]]:
    """Observe the runs inside the block. Afterwards, the dict holds each layer's mean input."""
    graph, watchers, means = prepared.graph, {}, dict[str, Tensor]()
    written = written_memory(graph)
    layers = [node for node in graph.nodes if _is_correctable(prepared, node)]
    for node in (layer for layer in layers if layer.args[2] not in written):
        rank = attribute(prepared, node.args[1].args[0]).dim() - 1
        prepared.add_module(name := f"_mean_{node.name}", _Mean(rank))
        with graph.inserting_before(node):
            watchers[node.name] = graph.call_module(name, node.args[:1])
    prepared.recompile()
    yield means
    for layer, watcher in watchers.items():
        if (mean := attribute(prepared, watcher)).count:
            means[layer] = mean.total[None] / mean.count
        delattr(prepared, watcher.target)
        graph.erase_node(watcher)
    prepared.recompile()


@torch.no_grad()
def correct_biases(converted: GraphModule, means: Mapping[str, Tensor]) -> None:
    value = functools.partial(evaluate, converted)
    for node in [node for node in converted.graph.nodes if node.name in means]:
        _, weight, bias, *rest = node.args
        if any(isinstance(setting, Node) for setting in rest):
            continue
        error = value(weight) - value(weight.args[0].args[0])
        shifts = node.target(means[node.name], error, None, *rest, **node.kwargs)
        shift = shifts.transpose(0, 1).flatten(1).mean(1)
        if shift.isfinite().all():
            node.meta[EXACT_BIAS] = bias.target
            with converted.graph.inserting_before(node):
                node.update_arg(2, add_buffer(converted, value(bias) - shift))
