"""Finds the int64 ops that OpenVINO could get wrong, because it computes them in 32 bits."""

import math
from typing import Any

import torch
from torch.fx import Node

from depute.graph import arguments, base_name, constant_of, only_reshapes, op_name, upper_bound

# The largest int32. The runtime raises an error if a partition's int64 input holds a larger value.
_LIMIT = 2**31 - 1
_PRODUCTS = {"pow", "square", "prod", "cumprod", "bitwise_left_shift", "__lshift__"}
_PRODUCTS |= {"matmul", "mm", "bmm", "mv", "dot", "einsum", "outer", "addcmul", "addmm", "linear"}
_CASTS = {"_to_copy", "to", "type_as", "copy"}
# How many producer ops are followed to bound a value. Position and mask computations are only a few
# ops deep.
_DEPTH = 8


def may_overflow(node: Node) -> bool:
    """Whether the op may read a constant, or give a result, that needs over 32 bits."""
    operands = [x for x in node.all_input_nodes if _dtype(x) == torch.int64]
    gives_int64 = _dtype(node) == torch.int64
    if not (operands or gives_int64):
        return False
    constants = [x for x in operands if constant_of(x) is not None]
    # Ignore a slice's `end`. It is often the largest int64, but never becomes a tensor element.
    numbers = [x for key, x in arguments(node).items() if isinstance(x, int) and key != "end"]
    if any(_bound(x, 0) > _LIMIT for x in (*constants, *numbers)):
        return True
    return gives_int64 and _result_bound(node, _DEPTH) > _LIMIT


def _dtype(node: Node) -> torch.dtype | None:
    return getattr(node.meta.get("val"), "dtype", None)


def _bound(operand: Any, depth: int) -> float:
    """The largest magnitude that an operand can have once it is inside a partition."""
    if not isinstance(operand, Node):
        return abs(operand)
    if (constant := constant_of(operand)) is not None:
        return float(constant.double().abs().max()) if constant.numel() else 0
    dtype = _dtype(operand)
    if dtype == torch.bool:
        return 1
    if dtype is not None and dtype.is_floating_point:
        return math.inf
    if dtype is not None and dtype.itemsize < 4:
        return 2 ** (8 * dtype.itemsize)
    if operand.op != "call_function" or depth == 0:
        return _LIMIT
    # Cap the bound. An op whose result may be larger runs outside OpenVINO, and the runtime checks
    # that result when it enters the partition.
    return min(_result_bound(operand, depth - 1), _LIMIT)


def _result_bound(node: Node, depth: int) -> float:
    if isinstance(node.meta["val"], torch.SymInt):
        return upper_bound(node.meta["val"]) or _LIMIT
    if _dtype(node) is None or not op_name(node).startswith("aten."):
        return _LIMIT
    name, args = base_name(node), arguments(node)

    def bound(key: str) -> float:
        return _bound(args[key], depth) if args.get(key) is not None else 0

    if name in _PRODUCTS:
        return math.inf
    if name in ("add", "sub", "rsub"):
        return (bound("self") + bound("other")) * max(bound("alpha"), 1)
    if name in ("neg", "abs"):  # Negating the lowest int32 overflows.
        return bound("self") + 1
    if name == "mul":
        return bound("self") * bound("other")
    if name in ("sum", "cumsum"):
        count = math.prod(upper_bound(size) or _LIMIT for size in args["self"].meta["val"].shape)
        return bound("self") * count
    if name == "arange":
        return max(bound("start"), bound("end"))
    if name in _CASTS or name in ("expand", "slice", "select") or only_reshapes([node]):
        return bound("src" if name == "copy" else "self")
    # Any other op picks among its operands, or gives indices.
    return _LIMIT
