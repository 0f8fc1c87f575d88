"""Finds the rare models whose answer depends on strides, and so need the guards on them."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from depute._torch import OpOverload, schema_of
from depute.graph.nodes import is_getitem, values_of
from depute.graph.sizes import expression

aten = torch.ops.aten

_READ_STRIDES = (
    *(aten.as_strided, aten.as_strided_, aten.as_strided_copy, aten.as_strided_scatter),
    *(aten.sym_stride, aten.sym_storage_offset),
)
# Ops that return a view or a copy, depending on the input's strides.
_MAY_COPY = (aten.reshape, aten.reshape_as, aten.flatten, aten.ravel, aten.contiguous)


def depends_on_strides(graph: Graph) -> bool:
    """Whether a graph reads strides, or writes to a tensor that may or may not be a view."""
    for node in graph.nodes:
        if isinstance(op := node.target, OpOverload):
            if op.overloadpacket in _READ_STRIDES:
                return True
            if schema_of(op).is_mutable and node.all_input_nodes and _may_write_through_view(node):
                return True
    return _writes_to_a_source(graph)


def _writes_to_a_source(graph: Graph) -> bool:
    """Whether an in-place op writes to a tensor while a possible view of it is still in use."""
    bases: dict[Node, Node] = {}
    possible_views: set[Node] = set()
    for node in graph.nodes:
        op, sources = node.target, node.all_input_nodes
        is_write = isinstance(op, OpOverload) and schema_of(op).is_mutable
        is_alias = is_write or is_getitem(node) or (isinstance(op, OpOverload) and op.is_view)
        bases[node] = bases[sources[0]] if is_alias and sources else node
        views = (view for view in possible_views if bases[view] is bases[node])
        if is_write and any(user > node for view in views for user in view.users):
            return True
        may_copy = getattr(op, "overloadpacket", None) in _MAY_COPY
        if is_alias and not is_write and (may_copy or sources[0] in possible_views):
            possible_views.add(node)
    return False


def _may_write_through_view(write: Node) -> bool:
    """Whether an in-place op writes to a possible view of a tensor that something else reads."""
    node, crossed = write.all_input_nodes[0], False
    while True:
        readers = [user for user in node.users if user.target is not aten.sym_size.int]
        if crossed and (node.op == "placeholder" or len(readers) > 1):
            return True
        op = node.target
        is_alias = isinstance(op, OpOverload) and (op.is_view or schema_of(op).is_mutable)
        if not (is_alias or is_getitem(node)):
            return False
        crossed |= getattr(op, "overloadpacket", None) in _MAY_COPY
        node = node.all_input_nodes[0]


def padding_guards(graph: Graph) -> Iterator[tuple[Any, Node]]:
    """For each pad op with dynamic amounts, a guard that it adds elements iff the example's did.

    A pad that adds nothing keeps its input's strides, and PyTorch records no guard for that.
    """
    for node in graph.nodes:
        if node.target in (aten.pad.default, aten.constant_pad_nd.default):
            amounts = values_of(node.args[1])
            adds = sympy.Or(*(sympy.Gt(expression(amount), 0) for amount in amounts))
            if adds.free_symbols:
                did_add = any(optimization_hint(amount) > 0 for amount in amounts)
                yield adds if did_add else sympy.Not(adds), node
