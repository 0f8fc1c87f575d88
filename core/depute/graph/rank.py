"""Rewriting ops on high-rank tensors, for hardware with a limit on rank."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from depute.errors import Unsupported
from depute.graph.nodes import (
    add_constant,
    arguments,
    call,
    constant_of,
    op_name,
    operators,
    remove_unused,
    replace,
    split_arguments,
    tensors_of,
)
from depute.graph.sizes import is_static
from depute.graph.views import PERMUTES, RESHAPES, permutation

aten = torch.ops.aten

# These ops work along their `dim` argument, and treat all other dims alike.
_ALONG = {
    *(aten.softmax.int, aten._softmax.default, aten.log_softmax.int, aten._log_softmax.default),
    *(aten.cat.default, aten.slice.Tensor, aten.select.int, aten.cumsum.default),
    *(aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default),
}


def limit_rank(graph: Graph, most: int) -> None:
    """Merge adjacent dims, so that no op has a tensor of more than `most` dims.

    Only the reshapes of inputs and outputs may still exceed the limit. The pass handles pointwise
    ops, permutes, reductions, softmax, cat, slice and select of static shapes. It raises
    Unsupported for any other op over the limit, which depute then runs elsewhere.
    """
    for node in operators(graph):
        tensors = [t for n in (node, *node.all_input_nodes) for t in tensors_of(n)]
        if node.target in RESHAPES or max(tensor.dim() for tensor in tensors) <= most:
            continue
        result = None
        if all(map(is_static, tensors)) and isinstance(node.meta["val"], torch.Tensor):
            result = (_permute if node.target in PERMUTES else _merged)(node, most)
        if result is None:
            raise Unsupported(f"{op_name(node)} needs more than {most} dims")
        if "clamp" in node.meta:
            result.meta["clamp"] = node.meta["clamp"]
        replace(node, _view(node, result, node.meta["val"].shape))
    remove_unused(graph)


def _view(before: Node, source: Node, shape: Sequence[int]) -> Node:
    while source.target in RESHAPES:
        source = source.all_input_nodes[0]
    if list(source.meta["val"].shape) == list(shape):
        return source
    if (constant := constant_of(source)) is not None:
        return add_constant(before.graph, constant.reshape(shape), source.name)
    return call(before, aten.view.default, source, list(shape))


def _runs(kinds: Sequence[Hashable]) -> list[list[int]]:
    """Group the dims into runs of neighbors that have the same kind."""
    return [list(run) for _, run in itertools.groupby(range(len(kinds)), kinds.__getitem__)]


def _merged(node: Node, most: int) -> Node | None:
    given = arguments(node)
    rank = max(tensor.dim() for used in node.all_input_nodes for tensor in tensors_of(used))

    def shape(source: Node) -> list[int]:
        return [1] * (rank - source.meta["val"].dim()) + list(source.meta["val"].shape)

    if node.target in _ALONG:
        single = isinstance(given["dim"], int)
        dims = {dim % rank for dim in ([given["dim"]] if single else given["dim"] or range(rank))}
        runs = _runs([dim in dims for dim in range(rank)])
        chosen = [index for index, run in enumerate(runs) if run[0] in dims]
        given["dim"] = chosen[0] if single else chosen
    elif torch.Tag.pointwise in getattr(node.target, "tags", ()):
        kinds = [tuple(shape(u)[dim] == 1 for u in node.all_input_nodes) for dim in range(rank)]
        # Adjacent dims merge if they broadcast alike. A dim that is 1 in every input always merges.
        last = next((kind for kind in kinds if not all(kind)), kinds[0])
        runs = _runs([last := last if all(kind) else kind for kind in kinds])
    else:
        return None
    if len(runs) > most:
        return None

    def merge(source: Node) -> Node:
        if not source.meta["val"].dim():
            return source  # a 0-d tensor promotes dtypes differently
        return _view(node, source, [math.prod(shape(source)[d] for d in run) for run in runs])

    merged: Any = map_arg(given, merge)
    args, kwargs = split_arguments(node.target, merged)
    return call(node, node.target, *args, **kwargs)


def _permute(node: Node, most: int) -> Node | None:
    source = node.all_input_nodes[0]
    sizes = source.meta["val"].shape
    present = [dim for dim, size in enumerate(sizes) if size != 1]
    order = [dim for dim in permutation(node) if dim in present]
    # Dims that stay together move as one block.
    runs = _runs([present.index(dim) - place for place, dim in enumerate(order)])
    wanted = [[order[place] for place in run] for run in runs]
    blocks = sorted(wanted)

    def size(part: list[list[int]]) -> int:
        return math.prod(sizes[dim] for block in part for dim in block)

    if len(blocks) <= most:
        flat = _view(node, source, [size([block]) for block in blocks])
        return call(node, aten.permute.default, flat, [blocks.index(block) for block in wanted])
    if most < 4:
        return None
    for place, block in enumerate(wanted):
        if (at := blocks.index(block)) != place:
            parts = blocks[:place], blocks[place:at], [block], blocks[at + 1 :]
            flat = _view(node, source, [size(part) for part in parts])
            source = call(node, aten.permute.default, flat, [0, 2, 1, 3])
            blocks.insert(place, blocks.pop(at))
    return source
