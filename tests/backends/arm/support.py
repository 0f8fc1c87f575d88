"""Models and assertions that the Arm backend's tests share."""

import torch
from torch import nn

import depute

CONVERSIONS = [
    "quantized_decomposed.quantize_per_tensor.default",
    "quantized_decomposed.dequantize_per_tensor.default",
]


def convnet():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 3)
    return nn.Sequential(*layers).eval(), (torch.randn(1, 3, 12, 12),)


def quantized(model, inputs, quantizer="arm", samples=2):
    others = [tuple(torch.randn_like(x) for x in inputs) for _ in range(samples - 1)]
    return depute.quantize(model, inputs, quantizer=quantizer, calibration=[inputs, *others])


def assert_only_conversions_are_left(program):
    assert len(program.report.partitions) == 1, str(program.report)
    assert {fallback.op for fallback in program.report.fallbacks} == set(CONVERSIONS)
