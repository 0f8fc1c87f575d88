"""The kernels that ExecuTorch's runtime has, and the cases that they get wrong."""

import functools
from importlib import resources
from typing import Any

import torch
from torch.fx import Node

from depute.compiler.decompositions.executorch import ACCUMULATING, SIXTEEN_BITS
from depute.compiler.decompositions.nn import applied_factors
from depute.graph.nodes import arguments, values_of
from depute.graph.sizes import expressions, is_static

aten = torch.ops.aten


@functools.cache
def kernel_names() -> frozenset[str]:
    lines = resources.files(__package__).joinpath("executorch_kernels.txt").read_text().split("\n")
    return frozenset(line for line in lines if line and not line.startswith("#"))


def kernel_problem(node: Node) -> str | None:
    """Say how ExecuTorch 1.4.1's kernel fails or differs from PyTorch on this node."""
    if node.target is aten.convolution.default and node.meta["val"].dim() > 4:
        return "has no 3-D convolution"
    op, given = node.target, values_of(arguments(node))
    if op is aten.convolution_backward.default and (
        given["transposed"] or given["input"].dim() != 4
    ):
        return "takes only plain 2-D convolutions"
    if op is aten.linear.default and min(given["input"].dim(), given["weight"].dim()) < 2:
        return "takes no vectors"
    matmuls = aten.mm.default, aten.bmm.default, aten.addmm.default, aten.linear.default
    if op in matmuls and expressions(given.get("mat1", next(iter(given.values()))))[-1] == 0:
        return "writes nothing for an empty sum"
    if op is aten.constant_pad_nd.default and any(
        isinstance(n, int) and n < 0 for n in given["pad"]
    ):
        return "takes no negative padding"
    if op is aten.max_pool2d_with_indices_backward.default:
        return "adds to an output that it has not cleared"
    if op is aten.upsample_nearest2d.vec:
        factors = given["scale_factors"]
        if applied_factors(op, given["input"], factors) != factors:
            return f"applies the scale factors {factors} unlike PyTorch"
    packet = getattr(op, "overloadpacket", None)
    if packet is aten.remainder and not node.meta["val"].is_floating_point():
        return "gives the sign of the dividend"
    result = node.meta["val"]
    first: Any = next(iter(given.values()), None)
    if packet is aten.fmod and result.dtype == torch.int64:
        return "rounds integers above 2 ** 53"
    if packet is aten.add and not torch.is_tensor(given["other"]) and first.dtype != result.dtype:
        return "does not promote a number"
    if op in ACCUMULATING and first.dtype in SIXTEEN_BITS:
        return "accumulates in 16 bits"
    if op is aten.native_group_norm.default:
        return "loses the variance of values whose mean is large"
    if op is aten.addmm.default and given["beta"] == 0:
        return "keeps a NaN of the bias when beta is 0"
    if op in (aten.split.Tensor, aten.unbind.int) and not is_static(first):
        return "does not resize its outputs"
    return None
