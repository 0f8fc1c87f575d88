"""The weights and the bias of a convolution or a linear layer, in float or quantized."""

import dataclasses
from typing import Any

import torch

from depute.graph import Quantization, quantize_bias
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_mediatek.builder import TfliteBuilder, check_type
from depute_mediatek.model import Tensor
from depute_mediatek.rules.table import check_rescale


@dataclasses.dataclass
class Weights:
    """A layer's weights and bias, with the output channels first."""

    data: torch.Tensor
    bias: torch.Tensor
    scales: torch.Tensor | None = None
    bits: int = 32

    @classmethod
    def of(cls, g: TfliteBuilder, x: Operand, weight: Operand, bias: Any, axis: int) -> "Weights":
        count, q = weight.shape[axis], weight.quantization
        data = weight.require_constant("weight").movedim(axis, 0)
        biases = torch.zeros(count) if bias is None else bias.reals("bias").expand(count)
        if not x.quantization and not q:
            check_type(data.dtype, None)
            return cls(data, biases.float())
        if not (x.quantization and q and q.dtype == torch.int8 and q.is_symmetric):
            raise Unsupported(
                "the MDLA needs quantized inputs, and symmetric weights of 8 or 4 bits"
            )
        scales = q.channel_scales(axis, count)
        check_rescale(g, scales * x.quantization.scale)
        bits = 4 if q.low >= -8 and q.high < 8 else 8
        return cls(data, quantize_bias(biases, scales * x.quantization.scale), scales, bits)

    def tensors(self, x: Tensor, order: Any, part: slice = slice(None), packs: bool = True) -> Any:
        """Return the weights, permuted to `order`, and the bias, for a slice of channels."""
        weight, bias = Tensor.of(self.data[part].permute(order)), Tensor.of(self.bias[part])
        if self.scales is not None and x.quantization:
            scales = self.scales[part]
            grid = scales.view([-1 if dim == 0 else 1 for dim in order])
            weight.quantization = Quantization(torch.int8, -128, 127, grid, 0)
            weight.is_packed = packs and self.bits == 4
            # The bias has the accumulator's type, which is int64 for int16 inputs.
            wide = torch.int64 if x.dtype == torch.int16 else torch.int32
            q = Quantization(wide, -(2**31), 2**31 - 1, scales * x.quantization.scale, 0)
            bias = Tensor.of(self.bias[part].to(wide), q)
        return weight, bias
