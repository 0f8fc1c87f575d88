"""Exact rewrites that bring an RMS norm's squares and an attention mask into fp16's range.

Keeping these in fp32 instead would split a transformer's partition at every layer.
"""

import math
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from depute.compiler.passes.constant_folding import fold
from depute.graph.nodes import (
    arguments,
    base_name,
    call,
    first_argument,
    is_operator,
    is_random,
    remove_unused,
    replace,
)

aten = torch.ops.aten
# The value that masks a score in fp16. The sum of two such masks still fits.
_MASK = -30000.0
# In fp32, adding a score to a mask below this leaves the mask unchanged.
_ABSORBING = -(2.0**29)
_SOFTMAX = (aten.softmax.int, aten._softmax.default)


def _is_call(node: Any, *ops: Any) -> bool:
    return isinstance(node, Node) and node.target in ops


def squared(node: Any) -> Node | None:
    """Return `x` if this node computes its square."""
    is_product = _is_call(node, aten.mul.Tensor) and node.args[0] is node.args[1]
    is_power = _is_call(node, aten.pow.Tensor_Scalar) and node.args[1] == 2
    return node.args[0] if is_product or is_power or _is_call(node, aten.square.default) else None


def _rms_eps(root: Any, x: Any) -> float | None:
    """Return `eps` if the node `root` reads `mean(x ** 2, -1, keepdim=True) + eps`."""
    total = root.args[0]
    if not _is_call(total, aten.add.Tensor, aten.add.Scalar) or arguments(total)["alpha"] != 1:
        return None
    mean, eps = total.args[:2]
    if not (_is_call(mean, aten.mean.dim) and isinstance(eps, float) and isinstance(x, Node)):
        return None
    given, value = arguments(mean), x.meta["val"]
    is_last_dim = list(given["dim"] or ()) in ([-1], [value.dim() - 1]) and given["keepdim"]
    is_plain = value.dtype == mean.meta["val"].dtype == torch.float32 and value.dim()
    return eps if is_last_dim and is_plain and squared(mean.args[0]) is x else None


def fuse_rms_norms(graph: Graph, accepts: Callable[[Node], Any]) -> int:
    """Fuse each RMS norm that is written as separate ops into `aten.rms_norm`. Return the count."""
    count = 0
    for node in list(graph.nodes):
        if _is_call(node, aten.mul.Tensor):
            pairs = [p for p in (node.args, node.args[::-1]) if _is_call(p[1], aten.rsqrt.default)]
        else:
            divisor = _is_call(node, aten.div.Tensor) and node.args[1]
            pairs = [node.args] if _is_call(divisor, aten.sqrt.default) else []
        for x, root in pairs[:1]:
            eps = _rms_eps(root, x)
            if eps is not None and isinstance(width := x.meta["val"].shape[-1], int):
                norm = call(node, aten.rms_norm.default, x, [width], None, eps)
                if accepts(norm):
                    replace(node, norm)
                    count += 1
    remove_unused(graph)
    return count


def _emit(before: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    """Insert a step of `_narrowed`, or its value if its operands are constants."""
    holder = call(before, aten.alias.default, node := call(before, op, *args, **kwargs))
    node.meta["narrows_mask"] = True
    fold(node)
    result = first_argument(holder)
    before.graph.erase_node(holder)
    return result


def _narrowed(mask: Node, before: Node) -> tuple[Node, Node]:
    """Return a factor for the scores, and a mask in fp16's range, that give the same softmax.

    Each row of the mask is shifted so that its maximum is 0, and -inf stays. In a fully masked row,
    fp32 rounds the scores away when it adds the mask, so the factor is 0 there and 1 elsewhere.
    """
    top = _emit(before, aten.amax.default, mask, [-1], True)
    top = _emit(before, aten.nan_to_num.default, top, 0.0, 0.0, 0.0)
    counts = _emit(before, aten.gt.Scalar, top, _ABSORBING)
    factor = _emit(before, aten._to_copy.default, counts, dtype=torch.float32)
    bounded = _emit(before, aten.clamp.default, _emit(before, aten.sub.Tensor, mask, top), _MASK)
    is_infinite = _emit(before, aten.eq.Scalar, mask, -math.inf)
    return factor, _emit(before, aten.masked_fill.Scalar, bounded, is_infinite, -math.inf)


def _feeds_only_softmax(node: Node) -> bool:
    last = (-1, node.meta["val"].dim() - 1)
    return all(user.target in _SOFTMAX and user.args[1] in last for user in node.users)


def _first_equals(graph: Graph) -> dict[Node, Node]:
    """Map each node to the first that has the same value. Each layer may rebuild the same mask."""
    first: dict[Node, Node] = {}
    by_call: dict[Any, Node] = {}
    for node in graph.nodes:
        is_pure = base_name(node) and not is_random(node)
        operands = map_arg((node.args, node.kwargs), first.__getitem__)
        first[node] = by_call.setdefault((node.target, repr(operands)), node) if is_pure else node
    return first


def rescale_masks(graph: Graph, wide: Container[Node]) -> int:
    """Bring attention masks into fp16's range, and return how many uses were rewritten.

    `wide` holds the values that are known to exceed that range.
    """
    narrowed: dict[Node, tuple[Node, Node]] = {}
    first = _first_equals(graph)

    def is_mask(x: Any) -> bool:
        return isinstance(x, Node) and x in wide and x.meta["val"].dim() > 0

    def split(mask: Node, scores: Node, before: Node) -> tuple[Node, Node]:
        mask = first.get(mask, mask)
        factor, narrow = narrowed[mask] = narrowed.get(mask) or _narrowed(mask, before)
        return call(before, aten.mul.Tensor, scores, factor), narrow

    count = 0
    for node in [node for node in graph.nodes if is_operator(node) and node.all_input_nodes]:
        if getattr(node.meta["val"], "dtype", None) != torch.float32:
            continue
        if node.target is aten.scaled_dot_product_attention.default:
            given = arguments(node)
            if is_mask(given["attn_mask"]) and not given["is_causal"] and len(node.args) > 3:
                query, mask = split(given["attn_mask"], given["query"], node)
                node.args = (query, *node.args[1:3], mask, *node.args[4:])
                count += 1
        elif not _feeds_only_softmax(node):
            continue
        elif node.target is aten.masked_fill.Scalar and -math.inf < node.args[2] < 2 * _MASK:
            # Skip scores that already hold a huge mask. Raising this fill value to _MASK could
            # change which masked scores are the largest.
            if node.args[0] not in wide:
                node.args = (*node.args[:2], _MASK)
                count += 1
        elif node.target is aten.add.Tensor and arguments(node)["alpha"] == 1:
            scores, mask = sorted(node.args[:2], key=is_mask)
            if is_mask(mask) and isinstance(scores, Node) and not is_mask(scores):
                node.args = split(mask, scores, node)
                count += 1
    remove_unused(graph)
    return count
