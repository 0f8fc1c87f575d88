"""The kernels that ExecuTorch's runtime has, and the cases that they get wrong."""

import functools
from importlib import resources

import torch
from torch.fx import Node

from depute.compiler.decompositions.nn import applied_factors
from depute.graph.nodes import arguments, values_of
from depute.graph.sizes import expressions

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
    adds_number = packet is aten.add and not isinstance(given["other"], torch.Tensor)
    result = node.meta["val"]
    if adds_number and given["self"].dtype != result.dtype and result.is_floating_point():
        return "does not promote a number"
    return None
