"""Estimates of a node's arithmetic and memory traffic, at the upper bounds of its sizes."""

import math
from typing import Any

import torch
from torch.fx import Node

from depute.graph.nodes import arguments, tensors_of, values_of
from depute.graph.sizes import upper_bound
from depute.graph.views import alias_offset

# For each matmul op, the argument whose last dim is K, the dim that is summed over.
_MATMULS = {
    **dict.fromkeys(("mm", "bmm", "matmul", "mv", "dot"), "self"),
    "linear": "input",
    "addmm": "mat1",
    "baddbmm": "batch1",
}


def _count(sizes: Any) -> int:
    return math.prod(upper_bound(size) or 0 for size in sizes)


def bytes_of(node: Node) -> int:
    """Return the bytes of a node's results, with dynamic sizes at their upper bounds."""
    return sum(_count(tensor.shape) * tensor.element_size() for tensor in tensors_of(node))


def flops_of(node: Node) -> int:
    """Estimate a node's FLOPs.

    Matmuls, convolutions, attention and RNNs count two per multiply-add. Other ops count one per
    element of their largest tensor.
    """
    if alias_offset(node) is not None:
        return 0
    name = node.target.overloadpacket.__name__
    given = values_of(arguments(node))
    results = sum(_count(tensor.shape) for tensor in tensors_of(node))
    if isinstance(left := given.get(_MATMULS.get(name)), torch.Tensor):
        return 2 * results * _count(left.shape[-1:])
    if name.startswith("conv") and isinstance(given.get("weight"), torch.Tensor):
        if name == "convolution_backward":
            positions = _count(given["input" if given["transposed"] else "grad_output"].shape)
            return 2 * positions * _count(given["weight"].shape[1:]) * sum(given["output_mask"][:2])
        transposed = "transpose" in name or given.get("transposed")
        positions = _count(given["input"].shape) if transposed else results
        return 2 * positions * _count(given["weight"].shape[1:])
    if name in ("scaled_dot_product_attention", "plain_attention"):
        return 2 * (_count(given["query"].shape) + results) * _count(given["key"].shape[-2:-1])
    if name in ("lstm", "gru", "rnn_tanh", "rnn_relu") and "input" in given:
        weights = sum(_count(weight.shape) for weight in given["params"])
        return 2 * weights * _count(given["input"].shape[:-1])
    computed = [used for used in node.all_input_nodes if used.op == "call_function"]
    return max([results, *(_count(t.shape) for used in computed for t in tensors_of(used))])
