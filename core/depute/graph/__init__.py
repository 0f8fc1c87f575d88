"""Helpers and passes for the graphs that partitioners and backends see.

A graph is functional torch.fx. Every tensor is dense and row-major, so a view is an ordinary value.
Edit a graph in place; nothing traces it again. A backend may read these keys of `node.meta`:

- `val`: the node's result, as a fake tensor, a number, or a sequence of those.
- `debug_handle`: the number by which profiles and `debug_handle_map` name an operator.
- `origin`: the op that the model called. If that op was decomposed, each of its parts has this key.
- `updates_state`: true on an op that updates a mutable buffer in place.
- `needs_fp32`: why fp16 cannot hold the op's values. An fp16 backend gets such an op only if it can
  compute the op in fp32 (`Partitioner.mixed_precision`).
- `is_body`: true on the output node of a branch's or a loop's graph.
- `clamp`: the (low, high) bounds of a ReLU or clamp that `passes.fuse_activations` fused in.
- `is_channels_last`: the layout that `passes.choose_layout` chose.
- `quantization`: the result's quantization, after `passes.fold_quantize_pairs`.
- `input_quantizations`: the arguments' quantizations, after the same pass.

Any key but `val` may be absent. All other keys are private to depute.
"""

from depute.graph.costs import bytes_of
from depute.graph.dims import broadcast_shape, named_dims, pad_sides
from depute.graph.grouping import acyclic_groups
from depute.graph.memory import pack_lifetimes
from depute.graph.nodes import (
    add_constant,
    arguments,
    base_name,
    call,
    constant_of,
    dtype_name,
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
    pack_nibbles,
    quantization_of,
    quantize_bias,
)
from depute.graph.sizes import (
    SizeCompiler,
    SymbolicSize,
    arithmetic_of,
    max_size,
    shape_of,
    upper_bound,
)
from depute.graph.views import RESHAPES, only_reshapes, permutation
from depute.graph.windows import Window, window_of

__all__ = [
    "RESHAPES",
    "Quantization",
    "SizeCompiler",
    "SymbolicSize",
    "Window",
    "acyclic_groups",
    "add_constant",
    "arguments",
    "arithmetic_of",
    "base_name",
    "broadcast_shape",
    "bytes_of",
    "call",
    "constant_of",
    "dtype_name",
    "is_dequantize",
    "is_quantize",
    "max_size",
    "module_of",
    "named_dims",
    "only_reshapes",
    "op_name",
    "operators",
    "pack_lifetimes",
    "pack_nibbles",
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
]  # fmt: skip
