"""Helpers for the graphs that partitioners and backends see.

A graph is functional torch.fx, with a fake tensor in each `node.meta["val"]`. Every tensor is dense
and row-major, so views are only values. Edit a graph in place; nothing re-traces it.
"""

from depute.graph.grouping import acyclic_groups
from depute.graph.nodes import (
    add_constant,
    arguments,
    call,
    constant_of,
    module_of,
    op_name,
    operators,
    remove_unused,
    replace,
    set_arguments,
    source_of,
    state_of,
)
from depute.graph.quantization import Quantization, quantization_of, quantize_bias
from depute.graph.sizes import SymbolicSize, shape_of, upper_bound
from depute.graph.views import RESHAPES, only_reshapes, permutation

__all__ = [
    "RESHAPES",
    "Quantization",
    "SymbolicSize",
    "acyclic_groups",
    "add_constant",
    "arguments",
    "call",
    "constant_of",
    "module_of",
    "only_reshapes",
    "op_name",
    "operators",
    "permutation",
    "quantization_of",
    "quantize_bias",
    "remove_unused",
    "replace",
    "set_arguments",
    "shape_of",
    "source_of",
    "state_of",
    "upper_bound",
]
