"""Ops whose result can alias their input's memory."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node

from depute.graph.nodes import arguments
from depute.graph.sizes import is_static

aten = torch.ops.aten

# The ops that change only the shape. Export rewrites every other reshaping op to one of these.
RESHAPES = frozenset(
    {
        aten.view.default,
        aten.unsqueeze.default,
        aten.squeeze.default,
        aten.squeeze.dim,
        aten.squeeze.dims,
    }
)
PERMUTES = (aten.permute.default, aten.transpose.int, aten.t.default)


def permutation(node: Node) -> list[int]:
    """The order of dims that a permute, a transpose or a `t` gives."""
    rank, given = node.meta["val"].dim(), arguments(node)
    if "dims" in given:
        return [dim % rank for dim in given["dims"]]
    order = list(range(rank))
    if rank > 1:
        first, second = given.get("dim0", 0), given.get("dim1", 1)
        order[first], order[second] = order[second], order[first]
    return order


def alias_offset(node: Node) -> int | None:
    """Return the result's offset in its input, in elements, or None if it needs a copy."""
    if node.target in RESHAPES:
        return 0
    if node.target not in (*PERMUTES, aten.slice.Tensor, aten.select.int):
        return None
    given = arguments(node)
    source: Any = given["self"].meta["val"]
    if not is_static(source) or len(node.all_input_nodes) > 1:
        return None
    shape = list(source.shape)
    if node.target in PERMUTES:
        moved = [dim for dim in permutation(node) if shape[dim] != 1]
        return 0 if moved == sorted(moved) else None
    dim = given["dim"] % len(shape)
    if "index" in given:
        taken = range(shape[dim])[given["index"] :][:1]
    else:
        taken = range(shape[dim])[given["start"] : given["end"] : given["step"]]
    if math.prod(shape[:dim]) != 1 or not taken or (len(taken) > 1 and taken.step != 1):
        return None
    return int(taken.start * math.prod(shape[dim + 1 :]))


def only_reshapes(nodes: Iterable[Node]) -> bool:
    """Whether the runtime can implement all of these nodes as aliases, with no copy."""
    return all(alias_offset(node) is not None for node in nodes)
