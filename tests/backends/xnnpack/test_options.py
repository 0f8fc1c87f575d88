"""The run-time options that choose the arithmetic, and when large tensors are planned."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import depute
from tests.backends.xnnpack.support import assert_matches, eager, export
from tests.backends.xnnpack.test_own_kernels import Each, Residual, bottleneck

FLAGS = Path("/proc/cpuinfo").read_text().split()


def run(file, inputs, **options):
    return depute.load(file, options={"xnnpack": options}).run(*inputs)


@pytest.mark.skipif("avx512_bf16" not in FLAGS, reason="this processor has no bf16 arithmetic")
def test_bf16_rounds_the_operands_and_nothing_else():
    sizes = [(50, 71, 130), (2, 1101, 203), (40, 1101, 70), (1, 33, 5)]
    layers = [nn.Linear(k, n) for _, k, n in sizes] + [nn.Conv2d(5, 20, 3, 2, 1)]
    inputs = [torch.randn(m, k) for m, k, _ in sizes] + [torch.randn(2, 5, 9, 11)]
    # The next row's first element follows a row of an odd length in memory.
    inputs[0][1, 0] = inputs[1][1, 0] = torch.nan
    rounded = copy.deepcopy(model := Each(layers))
    for layer in rounded.layers:
        layer.weight.data = layer.weight.data.bfloat16().float()
    expected = eager(rounded, [x.bfloat16().float() for x in inputs])
    assert_matches(run(export(model, inputs).buffer, inputs, precision="bf16"), expected)


@pytest.mark.skipif(
    not {"avx2", "asimdhp"} & set(FLAGS), reason="XNNPACK has no fp16 kernels for this processor"
)
def test_fp16_is_near_fp32_and_keeps_sums_of_squares_wide():
    class Model(nn.Sequential):
        def forward(self, x):
            y = super().forward(x)
            return y, (y * 3000).square().sum((2, 3))

    model = Model(
        nn.Conv2d(3, 16, 3), Residual(*bottleneck(16, 40, 16)), nn.MaxPool2d(2), nn.SiLU()
    )
    x = torch.randn(2, 3, 20, 20)
    [image, sums] = run(export(model, [x]).buffer, [x], precision="fp16", kernels="xnnpack")
    assert np.array_equal(image, image.astype(np.float16)) and sums.max() > 65504
    assert_matches([image, sums], eager(model, [x]), tolerance=5e-3)


def test_a_large_bound_costs_no_memory_until_it_is_used():
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 1, 1, stride=8))
    sides = {axis: torch.export.Dim.DYNAMIC(max=2048) for axis in (2, 3)}
    x = torch.randn(1, 3, 32, 32)
    file = export(model, [x], dynamic_shapes=[sides]).buffer
    # At its bound, the first layer's result would take 256 MiB.
    limits = {"memory": 100 << 20}
    assert_matches(depute.load(file, limits=limits).run(x), eager(model, [x]))
    with pytest.raises(depute.Error, match="memory"):
        depute.load(file, limits=limits, options={"xnnpack": {"plan": "load"}})
