"""`depute::expert_linear`, the mixture-of-experts matmul. Its kernel is in kernels/experts.cpp."""

from typing import Any

import torch
from torch import Tensor

from depute.compiler.decompositions.table import decomposes

# The number of 4-bit weights that share a scale.
GROUP = 32

# `experts` is [tokens, choices], and `x` is [tokens, choices or 1, inputs]. Each choice multiplies
# its input by its expert's weights, so the result is [tokens, choices, outputs]. The weights are:
# - float [experts, outputs, inputs], with no scales;
# - int8 of the same sizes, with float scales [experts, outputs]; or
# - 4-bit, with each expert's weights and scales in the layout that `pack` returns.
torch.library.define(
    "depute::expert_linear", "(Tensor x, Tensor experts, Tensor weight, Tensor? scales) -> Tensor"
)
expert_linear = torch.ops.depute.expert_linear.default


def pack(integers: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Pack a matrix of integers from -8 to 7, and the scales of its groups.

    Each weight is stored plus 8. Byte i of a group holds weight i in its low nibble, and weight
    i + 16 in its high nibble. The scales are bfloat16, reinterpreted as int16.
    """
    low, high = (integers + 8).byte().unflatten(1, (-1, 2, GROUP // 2)).unbind(2)
    return (low | high << 4).flatten(1), scales.bfloat16().view(torch.int16)


def _dequantized(weight: Tensor, scales: Tensor) -> Tensor:
    if weight.dtype == torch.int8:
        return weight * scales[:, None]
    groups = weight.unflatten(1, (-1, GROUP // 2))
    integers = torch.cat([groups & 15, groups >> 4], 2).float() - 8
    return (integers * scales.view(torch.bfloat16).float()[..., None]).flatten(1)


@torch.library.register_fake("depute::expert_linear")
def _empty_result(x: Tensor, experts: Tensor, weight: Tensor, scales: Tensor | None) -> Tensor:
    return x.new_empty((*experts.shape, weight.shape[1]))


def in_pytorch(x: Tensor, experts: Tensor, weight: Tensor, scales: Tensor | None) -> Tensor:
    result, x = x.new_empty((*experts.shape, weight.shape[1])), x.expand(*experts.shape, -1)
    for expert in experts.unique().tolist():
        matrix = weight[expert] if scales is None else _dequantized(weight[expert], scales[expert])
        result[experts == expert] = x[experts == expert] @ matrix.to(x.dtype).T
    return result


torch.library.impl("depute::expert_linear", "CPU", in_pytorch)


@decomposes(torch.ops.aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def grouped_mm(
    x: Tensor, weight: Tensor, ends: Any = None, bias: Any = None, dtype: Any = None
) -> Any:
    """Decompose a matmul in which consecutive groups of rows each use one expert's weights.

    `ends` says where each expert's rows end. The op leaves any rows after the last end undefined.
    """
    if x.dim() != 2 or weight.dim() != 3 or bias is not None:
        return NotImplemented
    experts = (torch.arange(x.shape[0])[:, None] >= ends[:-1]).sum(1, keepdim=True)
    return expert_linear(x[:, None], experts, weight.mT.contiguous(), None)[:, 0].to(
        dtype or x.dtype
    )
