"""Finds joins (`cat`, `stack`) of tensors whose ranges are too different to share a scale."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from depute.compiler.ir.interpreter import copies
from depute.graph.nodes import base_name
from depute.quantizers.attributes import constant_nodes
from depute.verify.magnitudes import finite_magnitudes

# This `node.meta` key marks a join that must stay in floating point.
UNEVEN = "uneven_join"
# Past this ratio of ranges, the smaller tensor would have fewer than 8 of int8's levels.
_MOST_RATIO = 32
_JOINS = {"cat", "concat", "concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"}


def is_join(node: Node) -> bool:
    return base_name(node) in _JOINS and len(node.all_input_nodes) > 1


class _Peaks(Interpreter):
    def __init__(self, module: GraphModule, watched: Iterable[Node]) -> None:
        super().__init__(module)
        self.peaks = dict.fromkeys(watched, 0.0)

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node in self.peaks and value.is_floating_point() and value.numel():
            self.peaks[node] = max(self.peaks[node], float(finite_magnitudes(value).max()))
        return value


@torch.no_grad()
def mark_uneven_joins(module: GraphModule, samples: Iterable[list[Any]]) -> None:
    """Run the float model on samples, and mark each join whose inputs' ranges differ widely."""
    if not (joins := list(filter(is_join, module.graph.nodes))):
        return
    watcher = _Peaks(module, (part for join in joins for part in join.args[0]))
    for sample in samples:
        watcher.run(*copies(sample), enable_io_processing=False)
    constants, peaks = constant_nodes(module), watcher.peaks
    for join in joins:
        # Ignore all-zero inputs, which are exact at any scale, and constants such as a class token,
        # which carry no information about the model's input.
        varying = [peaks[part] for part in join.args[0] if peaks[part] and part not in constants]
        if varying and max(peaks[part] for part in join.args[0]) > _MOST_RATIO * min(varying):
            join.meta[UNEVEN] = True
