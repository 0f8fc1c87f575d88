"""Layers with the sizes and the epilogues that they have in real models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import depute
from depute import plugins
from depute_vulkan import VulkanPartitioner


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


@dataclass(frozen=True)
class Layer:
    name: str
    # The shader to report on, among the layer's dispatches.
    shader: str
    model: nn.Module
    shapes: Sequence[tuple[int, ...]]
    scheme: str = ""
    fp16: bool = False

    def blob(self) -> bytes:
        model: Any = self.model.eval()
        inputs = tuple(torch.randn(shape) for shape in self.shapes)
        if self.scheme:
            quantizer = f"vulkan:{self.scheme}"
            model = depute.quantize(model, inputs, quantizer=quantizer, calibration=[inputs])
        gpu = VulkanPartitioner(fp16=self.fp16)
        program = depute.export(model, inputs, partitioners=[gpu], check=False)
        [blob] = plugins.blobs(program, ["DeputeVulkan"])
        return bytes(blob.data)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, mask > 0, enable_gqa=True)


def layers() -> list[Layer]:
    torch.manual_seed(0)
    chain = nn.Sequential
    square, cubed = _Function(F.linear), [(4096, 4096)] * 2
    mlp, tokens = chain(nn.Linear(768, 3072), nn.GELU()), [(1, 197, 768)]
    conv, image = chain(nn.Conv2d(128, 128, 3, padding=1), nn.ReLU()), [(1, 128, 28, 28)]
    stem = chain(nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU())
    pointwise = chain(nn.Conv2d(64, 256, 1), nn.ReLU())
    depthwise = chain(nn.Conv2d(144, 144, 3, 2, 1, groups=144), nn.ReLU6())
    up, attention = chain(nn.Linear(576, 1536, bias=False), nn.SiLU()), _Function(_attention)

    def heads(count: int, shared: int, size: int) -> list[tuple[int, ...]]:
        return [(1, count, 128, size), *[(1, shared, 2048, size)] * 2, (128, 2048)]

    # Only intermediate tensors are stored in fp16, so put a layer on each side of the measured one.
    inner = chain(nn.Tanh(), mlp, nn.Linear(3072, 4))
    return [
        Layer("GEMM, 4096 cubed", "matmul", square, cubed),
        Layer("Linear, vit_base", "matmul", mlp, tokens),
        Layer("Linear, minilm", "matmul", nn.Linear(384, 384), [(1, 128, 384)]),
        Layer("Linear in 4 bits, SmolLM2", "matmul", up, [(1, 128, 576)], "int4-weights"),
        Layer("Linear in int8, vit_base", "matmul", mlp, tokens, "int8"),
        Layer("Linear in fp16, vit_base", "matmul", inner, tokens, fp16=True),
        Layer("Convolution 1x1, resnet50", "matmul", pointwise, [(1, 64, 56, 56)]),
        Layer("Convolution 3x3, resnet50", "matmul", conv, image),
        Layer("Convolution 7x7 of RGB, resnet50", "matmul", stem, [(1, 3, 224, 224)]),
        Layer("Convolution 3x3 in int8", "matmul", conv, image, "int8"),
        Layer("Depthwise, mobilenet_v2", "depthwise", depthwise, [(1, 144, 56, 56)]),
        Layer("GEMV in 8 bits, SmolLM2", "gemv", up, [(1, 1, 576)], "int8-weights"),
        Layer("GEMV in 4 bits, SmolLM2", "gemv", up, [(1, 1, 576)], "int4-weights"),
        Layer("Attention, SmolLM2", "attention", attention, heads(9, 3, 64)),
        Layer("Attention, Llama 3.2 3B", "attention", attention, heads(24, 8, 128)),
    ]
