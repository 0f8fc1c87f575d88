"""Fuses attention that a model writes as matmul, softmax and matmul, for the tuned CPU kernel.

That kernel works in tiles, so it is faster, and its memory does not grow with the square of the
length. It is in kernels/attention.cpp.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from depute.graph.nodes import arguments, call, constant_of, note_fused, remove_unused, replace
from depute.graph.sizes import expressions
from depute.graph.views import permutation

aten = torch.ops.aten

# Unlike aten's attention, this gives NaN for a row of scores that are all -inf, as softmax does.
torch.library.define(
    "depute::plain_attention",
    "(Tensor query, Tensor key, Tensor value, Tensor? bias, float scale) -> Tensor",
)
plain_attention = torch.ops.depute.plain_attention.default

_SOFTMAX = (aten.softmax.int, aten._softmax.default)
_SCALINGS = {aten.mul.Tensor: 1, aten.mul.Scalar: 1, aten.div.Tensor: -1, aten.div.Scalar: -1}
# The kernel sums each score onto its bias. Onto a larger bias, it would round more than PyTorch.
_LARGEST_BIAS = 64


@torch.library.register_fake("depute::plain_attention")
def _empty_result(query: Tensor, key: Tensor, value: Tensor, bias: Any, scale: float) -> Tensor:
    return query.new_empty((*query.shape[:-1], value.shape[-1]))


@torch.library.impl("depute::plain_attention", "CPU")
def _in_pytorch(query: Tensor, key: Tensor, value: Tensor, bias: Any, scale: float) -> Tensor:
    scores = query @ key.mT * scale
    return (scores if bias is None else scores + bias).softmax(-1) @ value


def _product(node: Node) -> tuple[Node, Node, bool] | None:
    """A batched matmul's operands, and whether it transposes the second, as `a @ b.mT` does."""
    given: Any = node.args
    if node.target in (aten.matmul.default, aten.bmm.default):
        (a, b), is_transposed = given, False
    elif node.target is aten.einsum.default and len(given[1]) == 2:
        (a, b), terms = given[1], given[0].replace(" ", "").replace("->", ",").split(",")
        batch, letters = terms[0][:-2], terms[0] + terms[-1][-1:]
        if "." in letters or len(set(letters)) != len(letters) or len(letters) < 3:
            return None
        row, inner, column = letters[-3:]
        is_transposed = terms[1:] == [batch + column + inner, batch + row + column]
        if not is_transposed and terms[1:] != [batch + inner + column, batch + row + column]:
            return None
    else:
        return None
    first, second = (expressions(x.meta["val"]) for x in (a, b))
    is_batched = len(first) == len(second) >= 3 and first[:-2] == second[:-2]
    fits = is_batched and first[-1] == second[-1 if is_transposed else -2]
    return (a, b, is_transposed) if fits and a.meta["val"].dtype == torch.float32 else None


def _is_bias(x: Any) -> bool:
    """Whether this is a finite constant whose rows each peak near 0, such as a position bias."""
    bias = constant_of(x)
    if bias is None or bias.dtype != torch.float32 or not bias.dim() or not bias.numel():
        return False
    return bool(bias.isfinite().all() and bias.amax(-1).abs().max() <= _LARGEST_BIAS)


def _transposed(x: Node, before: Node) -> Node:
    rank = x.meta["val"].dim()
    is_swap = x.target in (aten.transpose.int, aten.permute.default)
    if is_swap and permutation(x) == [*range(rank - 2), rank - 1, rank - 2]:
        return x.all_input_nodes[0]
    return call(before, aten.transpose.int, x, -1, -2)


def _fuse(softmax: Node) -> None:
    weights, (result, *others) = softmax.meta["val"], softmax.users
    second = _product(result)
    if others or not second or second[0] is not softmax or second[1] is softmax or second[2]:
        return
    if arguments(softmax)["dim"] % weights.dim() != weights.dim() - 1:
        return
    # Walk back from the softmax, over a bias and then any scalings, to the first matmul.
    scores, bias, scale, fused = softmax.all_input_nodes[0], None, 1.0, [softmax]
    if scores.target is aten.add.Tensor and arguments(scores)["alpha"] == 1:
        fused.append(scores)
        scores, bias = sorted(scores.args[:2], key=_is_bias)
        if not _is_bias(bias):
            return
    while getattr(scores, "target", None) in _SCALINGS:
        factor = scores.args[1]
        if not isinstance(factor, (int, float)) or not 1e-4 < abs(factor) < 1e4:
            return
        scale *= math.pow(factor, _SCALINGS[scores.target])
        fused.append(scores)
        scores = scores.args[0]
    if not isinstance(scores, Node) or not (first := _product(scores)):
        return
    fused.append(scores)
    has_one_shape = expressions(scores.meta["val"]) == expressions(weights)
    if not has_one_shape or any(len(x.users) > 1 for x in fused):
        return
    key = first[1] if first[2] else _transposed(first[1], result)
    attention = call(result, plain_attention, first[0], key, second[1], bias, scale)
    note_fused(attention, [*fused, result])
    replace(result, attention)


def fuse_attention(graph: Graph) -> None:
    softmaxes = [node for node in graph.nodes if node.target in _SOFTMAX and node.users]
    for softmax in softmaxes:
        _fuse(softmax)
    if softmaxes:
        remove_unused(graph)
