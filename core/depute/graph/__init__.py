"""Helpers for the graphs that partitioners and backends see.

A graph is functional torch.fx, with a fake tensor in each `node.meta["val"]`. Every tensor is dense
and row-major, so views are only values. Edit a graph in place; nothing re-traces it.
"""

from depute.graph.dims import named_dims, pad_sides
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
from depute.graph.quantization import (
    Quantization,
    is_dequantize,
    is_quantize,
    quantization_of,
    quantize_bias,
)
from depute.graph.sizes import SymbolicSize, arithmetic_of, shape_of, upper_bound
from depute.graph.views import RESHAPES, only_reshapes, permutation
from depute.graph.windows import Window, window_of

__all__ = [
    "RESHAPES",
    "Quantization",
    "SymbolicSize",
    "Window",
    "acyclic_groups",
    "add_constant",
    "arguments",
    "arithmetic_of",
    "call",
    "constant_of",
    "is_dequantize",
    "is_quantize",
    "module_of",
    "named_dims",
    "only_reshapes",
    "op_name",
    "operators",
    "pad_sides",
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
    "window_of",
]
