"""Rewrites the ops that depend on strides, such as `as_strided`, to work on row-major tensors."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute._torch import OpOverload, storage_id
from depute.compiler.diagnostics import refusal
from depute.graph.nodes import (
    arguments,
    call,
    first_argument,
    is_getitem,
    is_number,
    producer,
    replace,
)
from depute.graph.sizes import InputSizes, expression, expressions

aten = torch.ops.aten


def resolve_strides(graph: Graph) -> None:
    """Remove the graph's dependence on strides.

    Call this while the fake tensors still have PyTorch's strides, before they are made row-major.
    """
    for op in (aten.as_strided.default, aten.as_strided_copy.default):
        for node in graph.find_nodes(op="call_function", target=op):
            _restride(node)
    for node in graph.find_nodes(op="call_function", target=aten.as_strided_scatter.default):
        _restride_scatter(node)
    for op in (aten.sym_stride.int, aten.sym_storage_offset.default):
        for node in graph.find_nodes(op="call_function", target=op):
            if checks := _only_checked(node):
                for gone in sorted(checks, reverse=True):
                    graph.erase_node(gone)
            else:
                replace(node, size_near(node, node.meta["val"]))


def _only_checked(node: Node) -> set[Node]:
    """If a data-dependent stride or offset feeds only assertions, return the nodes to erase."""
    if not free_unbacked_symbols(node.meta["val"]):
        return set()
    found, waiting = {node}, [node]
    while waiting:
        for user in waiting.pop().users.keys() - found:
            if not is_number(user) and user.target is not aten._assert_scalar.default:
                return set()
            found.add(user)
            waiting.append(user)
    return found


def size_near(near: Node, size: Any) -> Any:
    """An int or a node that gives the symbolic `size`, for use just before the node `near`."""
    if (found := InputSizes(near.graph).node_for(size)) is not None:
        return found
    for used in near.all_input_nodes:
        if isinstance(value := used.meta["val"], torch.Tensor):
            if expression(size) in expressions(value):
                dim = expressions(value).index(expression(size))
                return call(near, aten.sym_size.int, used, dim)
        elif is_number(used) and expression(value) == expression(size):
            return used
    raise refusal(
        near, f"the size {size} cannot be computed here", "Use `view` with explicit sizes"
    )


def _memory_order(node: Node, base: Node) -> list[int]:
    """The dims of a dense tensor in memory order, outermost first."""
    value = base.meta["val"]
    hint = torch.fx.experimental.symbolic_shapes.optimization_hint
    order = sorted(range(value.dim()), key=lambda dim: -hint(value.stride(dim)))
    expected = 1
    for dim in reversed(order):
        if hint(value.shape[dim]) > 1 and hint(value.stride(dim)) != expected:
            raise refusal(
                node,
                f"it reads the memory around a tensor with the strides {value.stride()}",
                "Call `.contiguous()` on that tensor first",
            )
        expected *= max(hint(value.shape[dim]), 1)
    return order


def _is_view(node: Node) -> bool:
    op = producer(node).target if is_getitem(node) else node.target
    keeps_memory = op in (aten._unsafe_view.default, aten.unsafe_split.Tensor)
    return isinstance(op, OpOverload) and (op.is_view or keeps_memory)


def _offset_in(node: Node, base: Node, offset: Any) -> Any:
    start = expression(base.meta["val"].storage_offset())
    if offset is None:
        offset = size_near(node, first_argument(node).meta["val"].storage_offset())
    if start != 0 and not (isinstance(start, int) and isinstance(offset, int) and offset >= start):
        raise refusal(node, "it reads memory before its input", "Clone the input first")
    return offset - start if start else offset


def _restride(node: Node) -> None:
    """Make `as_strided` read its input's base tensor, permuted to the order it has in memory."""
    base, size, stride, offset = arguments(node).values()
    dtype, storage = base.meta["val"].dtype, storage_id(base.meta["val"])
    while _is_view(base):
        source = first_argument(producer(base) if is_getitem(base) else base)
        if storage_id(source.meta["val"]) != storage:
            break
        base = source
    if base.meta["val"].dtype != dtype or base.meta["val"].is_conj() != node.meta["val"].is_conj():
        raise refusal(
            node, "its input is a view of another dtype or sign", "Clone that input first"
        )
    offset = _offset_in(node, base, offset)
    memory = call(node, aten.permute.default, base, _memory_order(node, base))
    # Give this node PyTorch's strides instead of row-major ones, since a later `as_strided` may
    # look for its base through this node.
    memory.meta["val"] = base.meta["val"].permute(memory.args[1])
    node.args, node.kwargs = (memory, size, stride, offset), {}


def _restride_scatter(node: Node) -> None:
    base, source, size, stride, offset = arguments(node).values()
    order = _memory_order(node, base)
    offset = _offset_in(node, base, offset)
    memory = call(node, aten.permute.default, base, order)
    result = call(node, aten.as_strided_scatter.default, memory, source, size, stride, offset)
    restored = call(node, aten.permute.default, result, [*map(order.index, range(len(order)))])
    restored.meta["val"] = node.meta["val"]
    replace(node, restored)
