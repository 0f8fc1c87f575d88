"""Finds the rare models whose answer depends on strides. Guards on strides are kept for these."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from depute._torch import storage_id, write_count
from depute.compiler.capture.aliasing import aliased_input, memory_owners, written_arguments
from depute.compiler.capture.nested_graphs import nested_graphs
from depute.graph.guards import Guards
from depute.graph.nodes import arguments, tensors_of, values_of
from depute.graph.sizes import expression

aten = torch.ops.aten

_READ_STRIDES = (
    *(aten.as_strided, aten.as_strided_, aten.as_strided_copy, aten.as_strided_scatter),
    *(aten.sym_stride, aten.sym_storage_offset),
)
# Ops that return a view or a copy, depending on the input's strides.
_MAY_COPY = (aten.reshape, aten.reshape_as, aten.flatten, aten.ravel, aten.contiguous)


class SkippedCopies:
    """The tensors for which `contiguous` made no copy, and so left no node in the graph.

    With other strides, `contiguous` would have made a copy, so a later in-place write would have
    had a different effect.
    """

    def __init__(self) -> None:
        self._tensors: list[tuple[torch.Tensor, int | None]] = []

    def add(self, tensor: torch.Tensor) -> None:
        self._tensors.append((tensor, write_count(tensor)))

    def written(self, graph: Graph) -> list[torch.Tensor]:
        """Return the recorded tensors whose memory was written after the call of `contiguous`."""
        targets = (x for node in graph.nodes for x in written_arguments(node))
        storages = {storage_id(tensor) for x in targets for tensor in tensors_of(x)}
        # An inference-mode tensor has no version counter, so any write in the graph counts for it.
        return [
            tensor
            for tensor, count in self._tensors
            if (storage_id(tensor) in storages if count is None else write_count(tensor) != count)
        ]


def may_have_gaps(tensor: torch.Tensor, guards: Guards) -> bool:
    """Whether a tensor may be non-dense at some dynamic size, even if dense for the example."""
    expected: Any = 1
    for dim in sorted(range(tensor.dim()), key=lambda d: optimization_hint(tensor.stride(d))):
        size = tensor.shape[dim]
        if not guards.always((size <= 1) | (tensor.stride(dim) == expected)):
            return True
        expected *= size
    return False


def depends_on_strides(graph: Graph) -> bool:
    """Whether a graph reads strides, or writes to a tensor that is a view for only some strides."""
    reads = any(getattr(n.target, "overloadpacket", None) in _READ_STRIDES for n in graph.nodes)
    written = (x for node in graph.nodes for x in written_arguments(node))
    return reads or any(map(_may_be_a_shared_view, written)) or _writes_to_a_source(graph)


def body_depends_on_strides(module: GraphModule) -> bool:
    """Whether `depends_on_strides` holds for a branch, a loop body or another nested graph."""
    return any(map(depends_on_strides, nested_graphs(module)))


def _may_copy(node: Node) -> bool:
    op = getattr(node.target, "overloadpacket", None)
    return op in _MAY_COPY or (op is aten.to and arguments(node)["memory_format"] is not None)


def _writes_to_a_source(graph: Graph) -> bool:
    """Whether an in-place op writes to a tensor while a possible view of it is still in use."""
    owners = memory_owners(graph)
    possible_views: set[Node] = set()
    for node in graph.nodes:
        written = {owners[x] for x in written_arguments(node)}
        views = (view for view in possible_views if owners[view] in written)
        if written and any(user > node for view in views for user in view.users):
            return True
        if not written and (_may_copy(node) or aliased_input(node) in possible_views):
            possible_views.add(node)
    return False


def _may_be_a_shared_view(node: Node) -> bool:
    """Whether strides decide if a tensor aliases an input, or a tensor that has other readers."""
    crossed = False
    while source := aliased_input(node):
        crossed |= _may_copy(node)
        readers = [user for user in source.users if user.target is not aten.sym_size.int]
        if crossed and (source.op == "placeholder" or len(readers) > 1):
            return True
        node = source
    return False


def padding_guards(graph: Graph) -> Iterator[tuple[Any, Node]]:
    """Yield a guard for each pad with dynamic amounts: it adds elements iff the example's does.

    A pad that adds nothing keeps its input's strides, and PyTorch records no guard for that.
    """
    for node in graph.nodes:
        if node.target in (aten.pad.default, aten.constant_pad_nd.default):
            amounts = values_of(node.args[1])
            adds = sympy.Or(*(sympy.Gt(expression(amount), 0) for amount in amounts))
            if adds.free_symbols:
                did_add = any(optimization_hint(amount) > 0 for amount in amounts)
                yield adds if did_add else sympy.Not(adds), node
