import numpy as np
import torch
from torch import nn

import depute
from depute.format import pte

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


def blobs(program):
    return [bytes(blob) for blob in pte.parse(memoryview(program.buffer)).blobs]


def snr_db(got, want):
    got, want = (np.asarray(x, dtype=float) for x in (got, want))
    return 10 * np.log10(np.square(want).sum() / np.square(got - want).sum())


def assert_only_conversions_are_left(program):
    assert len(program.report.partitions) == 1, str(program.report)
    assert {fallback.op for fallback in program.report.fallbacks} == set(CONVERSIONS)
