"""Ops that OpenVINO converts, but then computes differently from PyTorch."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from depute.graph import (
    RESHAPES,
    arguments,
    base_name,
    constant_of,
    is_dequantize,
    is_quantize,
    named_dims,
    quantization_of,
    shape_of,
    window_of,
)
from depute_openvino.integers import may_overflow

_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "neg", "abs", "pow", "square"}
# The ops with which a model detects or replaces NaN. They must run outside OpenVINO, because the
# runtime raises an error if a partition's input holds NaN.
_NAN_TESTS = {"isnan", "isfinite", "nan_to_num", "nansum", "nanmean"}
# For each op, the index argument that PyTorch bounds-checks at run time. OpenVINO gives zeros for
# an index that is out of range.
_CHECKED = {"embedding": "indices", "index": "indices", "index_put": "indices", "one_hot": "self"}
_CHECKED |= dict.fromkeys(["index_select", "gather", "take"], "index")
_CLAMPS = {"clamp", "clamp_min", "clamp_max", "hardtanh", "relu6"}
_LAYERS = ("linear", "conv")
_SCALING = ("mul", "div", "neg")
_READING_SIGNS = ("reciprocal", "rsqrt", "atan2", "copysign", "signbit")
_DIVISIONS = {"div", "floor_divide", "remainder", "fmod"}


def _varies(argument: object) -> bool:
    if isinstance(argument, (list, tuple)):
        return any(map(_varies, argument))
    return isinstance(argument, Node) and constant_of(argument) is None


def _tests_for_nan(node: Node) -> bool:
    compares_with_itself = base_name(node) in ("eq", "ne") and node.args[0] is node.args[1]
    return compares_with_itself or base_name(node) in _NAN_TESTS


def _expects_nan(node: Node) -> bool:
    """Whether the op reads a tensor that the model tests for NaN, or that tensor's `abs`."""
    sources = list(node.all_input_nodes)
    sources += [
        x.all_input_nodes[0] for x in sources if base_name(x) == "abs" and x.all_input_nodes
    ]
    return any(_tests_for_nan(user) for x in sources for user in x.users)


def _has_wide_weights(node: Node) -> bool:
    """Whether the op multiplies quantized activations by weights of over 7 bits."""
    operands = [source for source in node.all_input_nodes if is_dequantize(source)]
    weights = [quantization_of(x) for x in operands if constant_of(x.args[0]) is not None]
    return len(weights) < len(operands) and any(w and w.high - w.low > 128 for w in weights[:1])


def _follows_dequantize(node: Node) -> bool:
    """Whether the op's input comes from a quantized activation, with no layer in between."""
    while (source := next(filter(_varies, node.all_input_nodes), None)) and source.all_input_nodes:
        if is_dequantize(node := source):
            return True
        if base_name(node).startswith(_LAYERS):
            break
    return False


def _has_a_constant_along_dim_1(node: Node) -> bool:
    """Whether an op of rank 4 or more has a constant with one value for each index of dim 1."""
    shape = getattr(node.meta["val"], "shape", ())
    constants = [x for x in map(constant_of, node.all_input_nodes) if x is not None]
    if len(shape) < 4 or not (varied := [x for x in constants if x.numel() > 1]):
        return False
    if "prelu" in base_name(node) or "batch_norm" in base_name(node):
        return True
    aligned = ((1,) * (len(shape) - x.dim()) + tuple(x.shape) for x in varied)
    return _is_pointwise(node) and any(sizes[1] == math.prod(sizes) for sizes in aligned)


def _follows_a_linear_layer(node: Node) -> bool:
    """Whether the op follows a linear layer, with only ops between that OpenVINO may fuse."""
    for source in filter(_varies, node.all_input_nodes):
        if base_name(source) in ("linear", "matmul"):
            weight = source.all_input_nodes[:2][-1]
            if not _varies(weight.args[0] if is_dequantize(weight) else weight):
                return True
        is_fusable = _is_pointwise(source) or is_quantize(source) or is_dequantize(source)
        has_one_input = sum(map(_varies, source.all_input_nodes)) == 1
        if is_fusable and has_one_input and _follows_a_linear_layer(source):
            return True
    return False


def _scaled_readers(node: Node) -> Iterator[tuple[Node, Node]]:
    """Yield (reader, the operand that it reads) for each user of the op's result.

    The search continues through ops that only scale or pad, to their users.
    """
    for user in node.users:
        yield user, node
        if base_name(user) in (*_SCALING, "pad", "constant_pad_nd"):
            yield from _scaled_readers(user)


def _looks_like_a_kernel(node: Node) -> bool:
    """Whether the op's constant matches a later convolution's kernel size in some spatial dim."""
    shapes = [x.shape for x in map(constant_of, node.all_input_nodes) if x is not None]
    layers = (reader for reader, _ in _scaled_readers(node) if base_name(reader).startswith("conv"))
    return any(
        1 < size == length
        for shape in shapes
        for layer in layers
        for size, length in zip(shape[::-1], window_of(layer).kernel[::-1], strict=False)
    )


def _makes_a_negative_zero_that_counts(node: Node) -> bool:
    factors = (x if isinstance(x, (int, float)) else constant_of(x) for x in node.args)
    known = (torch.as_tensor(x) for x in factors if x is not None)
    is_negative = any(not x.is_complex() and x.lt(0).all() for x in known)
    return (is_negative or base_name(node) == "neg") and any(
        base_name(reader) in _READING_SIGNS
        or (base_name(reader) == "div" and reader.args[1] is operand)
        for reader, operand in _scaled_readers(node)
    )


def _reduces_before_a_new_dim(node: Node, dims: Any) -> bool:
    source = node.all_input_nodes[0]
    if source.target not in RESHAPES:
        return False
    old, new = shape_of(source.all_input_nodes[0]), shape_of(source)
    if len(new) <= len(old):
        return False
    first = min(named_dims(dims, len(new)))
    return any(isinstance(size, int) and size == 1 for size in new[first + 1 :])


def _joins_channels(node: Node, dim: int) -> bool:
    """Whether a `cat` is along the channels: dim 1, or the last dim if a linear layer reads it."""
    rank = len(shape_of(node))
    readers = (reader for q in node.users for dq in q.users for reader in dq.users)
    is_multiplied = any(base_name(reader) in ("linear", "matmul") for reader in readers)
    return dim % rank == 1 and (rank == 2 or not is_multiplied)


def _window_fault_in(node: Node, args: dict[str, Any]) -> str | None:
    if "weight" not in args and not args.get("ceil_mode"):
        return None
    w = window_of(node)
    if w.ceil_mode:
        ends = zip(w.stride, w.after, w.spans, strict=True)
        may_drop_one = any(step + padding > span for step, padding, span in ends)
        return "with ceil_mode, OpenVINO keeps a window of only padding" if may_drop_one else None
    if max(w.kernel) == 1 < max(w.stride) and any(w.before):
        return "OpenVINO moves the stride of a kernel of size 1 to before its padding"
    width = w.result_shape[-1]
    strides_only_across = w.dims > 1 and w.stride[-2] == 1 < w.stride[-1]
    if w.input_shape[1] == 1 and strides_only_across and (width == 1 or not isinstance(width, int)):
        return "OpenVINO's is wrong for one input channel, if its stride leaves one column"
    return None


def _is_pointwise(node: Node) -> bool:
    is_tagged = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_tagged or base_name(node) in ("rsub", "prelu", "hardswish", "relu6")


def fault_in(node: Node) -> str | None:
    """Return why OpenVINO would get this op wrong, or None."""
    name, args, dtype = base_name(node), arguments(node), getattr(node.meta["val"], "dtype", None)
    if name in _ARITHMETIC and dtype in (torch.uint8, torch.int8):
        return "OpenVINO saturates 8-bit arithmetic, where PyTorch wraps around"
    if may_overflow(node):
        return "a value may not fit OpenVINO's 32-bit integers"
    if _expects_nan(node):
        return "the model expects NaN in its input, which OpenVINO's kernels do not keep"
    if name in _CHECKED and _varies(args[_CHECKED[name]]):
        return "OpenVINO gives zeros for an index that is out of range, instead of an error"
    if name in _DIVISIONS and dtype and not dtype.is_floating_point and _varies(args["other"]):
        return "OpenVINO does not report an integer division by zero"
    if name.startswith("avg_pool") and args["ceil_mode"]:
        return "with ceil_mode, OpenVINO divides the last window by another count"
    if name.startswith(("conv", "max_pool")) and (why := _window_fault_in(node, args)):
        return why
    if args.get("keepdim") and _reduces_before_a_new_dim(node, args.get("dim")):
        return "OpenVINO misplaces the dim of size 1 that was just added to its input"
    if _has_a_constant_along_dim_1(node) and _follows_a_linear_layer(node):
        return "after a linear layer of rank 4, OpenVINO applies its constant along the last dim"
    if name in _SCALING and _looks_like_a_kernel(node):
        return "OpenVINO moves its constant into the kernel of the convolution that follows"
    if name in _SCALING and _makes_a_negative_zero_that_counts(node):
        return "OpenVINO gives 0 instead of -0, and a later op depends on that sign"
    if name == "einsum" and not all(map(_varies, args["tensors"])):
        return "OpenVINO may confuse its constant with a tied weight, so it gets the op's parts"
    if name.startswith("log_sigmoid"):
        return "OpenVINO's underflows to -inf"
    if (name == "round" and args.get("decimals")) or (
        name == "softplus" and (args["beta"], args["threshold"]) != (1, 20)
    ):
        return "OpenVINO ignores its arguments"
    if name == "scaled_dot_product_attention" and args["attn_mask"] is not None:
        return "OpenVINO gives NaN for a row that is masked throughout"
    return _quantized_fault_in(node, name, args)


def _quantized_fault_in(node: Node, name: str, args: dict[str, Any]) -> str | None:
    """Return why OpenVINO would get this op wrong in a quantized graph, or None.

    Most of these faults arise because OpenVINO moves a dequantization past later ops.
    """
    is_requantized = any(map(is_quantize, node.users))
    if name.startswith(_LAYERS) and _has_wide_weights(node):
        return 'its 8-bit weights overflow on a CPU without VNNI. Use quantizer="openvino"'
    if name in ("cat", "stack") and is_requantized and not _joins_channels(node, args["dim"]):
        return "OpenVINO joins quantized tensors only along their channels"
    if name == "linear" and len(shape_of(node)) == 1 and is_dequantize(args["input"]):
        return "OpenVINO adds a dim to the result of a quantized vector"
    if name.startswith("avg_pool") and any(args["padding"]) and _follows_dequantize(node):
        return "OpenVINO pads a quantized tensor without regard to its zero point"
    if name in _CLAMPS and not is_requantized and _follows_dequantize(node):
        return "OpenVINO rounds its bounds to the input's quantization steps"
    is_scaled = name.startswith("upsample") and base_name(node.args[0]) in _ARITHMETIC
    if is_scaled and any(map(is_quantize, node.graph.nodes)):
        return "in a quantized model, OpenVINO takes the arithmetic before it for a dequantization"
    return None
