"""Rewrites a functional graph so that nothing in it depends on memory layout.

Afterwards every tensor is a plain row-major value: copies that only changed a layout are gone, and
equivalent view ops have one canonical form (`reshape` becomes `view`, for example).
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from depute._torch import OpOverload, overload_name
from depute.compiler.capture import interpolation
from depute.compiler.capture.programs import methods_of
from depute.compiler.diagnostics import refusal
from depute.compiler.ir.method import Method
from depute.compiler.ir.range_check import require
from depute.compiler.passes.strides import resolve_strides, size_near
from depute.graph.nodes import (
    arguments,
    bodies_of,
    call,
    dense,
    first_argument,
    is_number,
    remove_unused,
    replace,
    set_arguments,
)
from depute.graph.sizes import expression, expressions, is_static
from depute.graph.views import permutation

aten = torch.ops.aten
prims = torch.ops.prims

# A rewrite returns the node's replacement, or None to keep the node.
Rewrite = Callable[[Node], Any]
_REWRITES: dict[Any, Rewrite] = {}

_HINTS = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def import_programs(programs: Mapping[str, ExportedProgram]) -> dict[str, Method]:
    """Convert ExportedPrograms to normalized methods, which the rest of the compiler works on."""
    methods = methods_of(programs)
    for method in methods.values():
        normalize(method.graph)
    return methods


def normalize(graph: Graph) -> None:
    resolve_strides(graph)
    for node in list(graph.nodes):
        if node.target in _HINTS:
            graph.erase_node(node)
            continue
        node.meta.setdefault("val", None)
        if node.op == "placeholder" and _is_channels_last(node.meta["val"]):
            node.meta["channels_last"] = True
        node.meta["val"] = dense(node.meta["val"])
        if node.op != "call_function":
            continue
        for body in bodies_of(node):
            normalize(body)
        node.target = _without_copy(node.target)
        if is_number(node) and isinstance(value := expression(node.meta["val"]), int):
            replace(node, value)
        elif (rewrite := _REWRITES.get(node.target)) and (new := rewrite(node)) is not None:
            replace(node, new)
    remove_unused(graph)


def _is_channels_last(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.dim() != 4:
        return False
    return statically_known_true(value.stride(1) < value.stride(3))


def _without_copy(op: Any) -> Any:
    """The view op for a view-copy op, such as `permute` for `permute_copy`."""
    if isinstance(op, OpOverload) and torch.Tag.view_copy in op.tags:
        packet = getattr(aten, op.overloadpacket.__name__.removesuffix("_copy"), None)
        return getattr(packet, overload_name(op), op)
    return op


def _rewrites(*ops: Any) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        _REWRITES.update(dict.fromkeys(ops, rewrite))
        return rewrite

    return register


def _same_dtype_and_shape(node: Node, source: Node) -> bool:
    new, old = node.meta["val"], source.meta["val"]
    return bool(new.dtype == old.dtype and expressions(new) == expressions(old))


@_rewrites(
    *(aten.clone.default, aten.alias.default, aten.detach.default, aten.detach_.default),
    *(aten.lift_fresh.default, aten.lift_fresh_copy.default, aten.contiguous.default),
    *(aten.resolve_conj.default, aten.resolve_neg.default, aten._lazy_clone.default),
    *(aten._to_copy.default, aten.expand.default, aten.slice.Tensor, aten.type_as.default),
    *(aten.to.dtype, aten.to.dtype_layout, aten.to.device, aten.to.other),
    *(prims.clone.default, prims.view_of.default, prims.convert_element_type.default),
)
def _identity(node: Node) -> Any:
    source = first_argument(node)
    if node.target is aten.slice.Tensor and not is_static(source.meta["val"]):
        # Tracing assumes dynamic sizes are at least 2, so equal shapes do not prove a no-op slice.
        given = arguments(node)
        if given["start"] not in (None, 0) or given["step"] != 1:
            return None
    return source if isinstance(source, Node) and _same_dtype_and_shape(node, source) else None


@_rewrites(aten.permute.default, aten.transpose.int, aten.t.default)
def _identity_permute(node: Node) -> Any:
    order = permutation(node)
    return first_argument(node) if order == sorted(order) else None


@_rewrites(aten.dropout.default, aten.feature_dropout.default, aten.alpha_dropout.default)
def _no_dropout(node: Node) -> Any:
    given = arguments(node)
    return given["input"] if not given["train"] or given["p"] == 0 else None


@_rewrites(aten.rms_norm.default)
def _default_eps(node: Node) -> None:
    """Make eps explicit. It defaults to the machine epsilon of float32, or of a wider input."""
    if arguments(node)["eps"] is None:
        dtype = torch.promote_types(first_argument(node).meta["val"].dtype, torch.float32)
        set_arguments(node, eps=torch.finfo(dtype).eps)


@_rewrites(aten.copy.default)
def _copy(node: Node) -> Any:
    source = arguments(node)["src"]
    return source if isinstance(source, Node) and _same_dtype_and_shape(node, source) else None


@_rewrites(aten.view.default, aten._unsafe_view.default, aten.reshape.default)
@_rewrites(aten._reshape_alias.default, aten._reshape_copy.default)
def _view(node: Node) -> Any:
    source, sizes, *_ = arguments(node).values()
    while source.target is aten.view.default:
        source = source.args[0]
    if _same_dtype_and_shape(node, source):
        return source
    shape = expressions(node.meta["val"])
    fixed = [size for size in shape if isinstance(size, int)]
    # Write a single dynamic size as -1, so that a backend needs no size argument at run time.
    if len(fixed) == len(shape) or (len(fixed) == len(shape) - 1 and all(fixed)):
        sizes = [size if isinstance(size, int) else -1 for size in shape]
    node.target, node.args, node.kwargs = aten.view.default, (source, sizes), {}
    return None


@_rewrites(aten.unsqueeze.default)
def _duplicate_unsqueeze(node: Node) -> Any:
    """Reuse an identical earlier unsqueeze.

    Otherwise each layer of a transformer would make its own copy of a table that all layers share.
    """
    twins = (n for n in first_argument(node).users if n.target is node.target and n < node)
    return next((twin for twin in twins if arguments(twin) == arguments(node)), None)


@_rewrites(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _squeeze(node: Node) -> Any:
    source, *rest = arguments(node).values()
    shape = expressions(source.meta["val"])
    asked = rest[0] if rest else list(range(len(shape)))
    dims = [dim % len(shape) for dim in ([asked] if isinstance(asked, int) else asked) if shape]
    for dim in dims:
        if not isinstance(shape[dim], int):
            size = call(node, aten.sym_size.int, source, dim)
            why = f"dim {dim} has size 1, so squeeze would drop it, but the rank is fixed at export"
            require(node, operator.ne, (size, 1), why)
    ones = [dim for dim in dims if shape[dim] == 1]
    if ones and len(ones) < len(dims):
        node.target, node.args, node.kwargs = aten.squeeze.dims, (source, ones), {}
    return None if ones else source


@_rewrites(*(getattr(aten, name).Scalar for name in ("eq", "ne", "lt", "le", "gt", "ge")))
def _wrapped_scalar(node: Node) -> None:
    """PyTorch casts an integer to the tensor's dtype before it compares, so uint8 255 equals -1."""
    dtype, other = first_argument(node).meta["val"].dtype, arguments(node)["other"]
    if type(other) is int and dtype in (torch.uint8, torch.int8, torch.int16, torch.int32):
        low, count = torch.iinfo(dtype).min, 2 ** torch.iinfo(dtype).bits
        set_arguments(node, other=(other - low) % count + low)


@_rewrites(interpolation.UPSAMPLE)
def _upsample(node: Node) -> None:
    node.target, node.args = interpolation.aten_call(*arguments(node).values())
    node.kwargs, node.meta["origin"] = {}, node.target


@_rewrites(aten._conj.default)
def _conjugate(node: Node) -> Any:
    return call(node, aten._conj_physical.default, first_argument(node))


@_rewrites(aten._neg_view.default)
def _negate(node: Node) -> Any:
    return call(node, aten.neg.default, first_argument(node))


@_rewrites(aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
@_rewrites(aten.empty_like.default, aten.new_empty.default, aten.new_empty_strided.default)
@_rewrites(prims.empty_strided.default, prims.empty_permuted.default)
def _empty(node: Node) -> Any:
    """Fill uninitialized tensors with zeros, so that no run leaks an earlier run's data."""
    value = node.meta["val"]
    return call(
        node, aten.full.default, [size_near(node, n) for n in value.shape], 0, dtype=value.dtype
    )


@_rewrites(aten.masked_select.default)
def _masked_select(node: Node) -> None:
    values, mask = (used.meta["val"] for used in arguments(node).values())
    sizes = zip(
        expressions(values)[::-1] + (1,) * mask.dim(), expressions(mask)[::-1], strict=False
    )
    if any(size == 1 and mask_size != 1 for size, mask_size in sizes):
        problem = "torch.export gives too small a bound when the mask is larger than the input"
        raise refusal(node, problem, "Expand the input to the mask's sizes first")


@_rewrites(aten.unique_consecutive.default)
def _unique_consecutive(node: Node) -> None:
    rank = first_argument(node).meta["val"].dim()
    if arguments(node)["dim"] is not None and node.meta["val"][0].dim() != rank:
        raise refusal(node, "torch.export gives it the wrong rank", "Count the dim from the front")


@_rewrites(torch.ops.higher_order.cond)
def _cond(node: Node) -> None:
    test: Any = node.args[0]
    value = test.meta["val"] if isinstance(test, Node) else test
    if isinstance(value, torch.Tensor) and value.dtype != torch.bool:
        node.update_arg(0, call(node, aten.ne.Scalar, test, 0))
