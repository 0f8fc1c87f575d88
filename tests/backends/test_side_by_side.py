"""Cases that some backends once got right and others wrong."""

import pytest
import torch
import torch.nn.functional as F

import depute
from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from tests.backends.support import COREML, QUALCOMM
from tests.helpers.common import Fn, assert_whole

quantized = torch.ops.quantized_decomposed


def check(backend, case):
    model, runs, settings = all_cases()[case].build()
    conformance.check(backend, model, runs, **settings)


@pytest.mark.parametrize("backend", ["vulkan", COREML, "mps", QUALCOMM, "arm"])
def test_attention_that_is_both_masked_and_causal(backend):
    """Together, the two hide every key from the first query."""
    check(backend, "scaled_dot_product_attention/9")


@pytest.mark.parametrize("backend", ["xnnpack", COREML, "mps", QUALCOMM, "mediatek", "arm"])
def test_an_adaptive_pool_whose_windows_overlap(backend):
    check(backend, "adaptive_avg_pool2d/3")


@pytest.mark.parametrize("backend", ["xnnpack", QUALCOMM, "mediatek", "arm", "cadence"])
def test_an_8_bit_bias_does_not_wrap_around_its_zero_point(backend):
    def real(integers, scale, zero=0):
        return quantized.dequantize_per_tensor(integers, scale, zero, -128, 127, torch.int8)

    def rounded(x, scale):
        return real(quantized.quantize_per_tensor(x, scale, 0, -128, 127, torch.int8), scale)

    def forward(self, x):
        y = F.linear(rounded(x, 0.03), real(self.weight, 0.004), real(self.bias, 0.02, 60))
        return rounded(y, 0.05)

    weight = torch.randint(-127, 128, (4, 8), dtype=torch.int8)
    model = Fn(forward, weight=weight, bias=torch.tensor([-120, -90, 0, 100], dtype=torch.int8))
    x = torch.randn(3, 8)
    program = depute.export(model, (x,), partitioners=[backend], check=False)
    assert "aten.linear.default" in program.report.partitions[0].ops
    (got,) = depute.load(program.buffer).run(x)
    assert (torch.as_tensor(got) - model(x)).abs().max() < 1.01 * 0.05


@pytest.mark.parametrize("backend", ["xnnpack", "vulkan", "mps", "mediatek", "arm"])
def test_a_weight_whose_sign_is_lazy(backend):
    weight = torch._neg_view(torch.randn(3, 4))
    model = Fn(lambda self, x: x * self.weight, weight=weight)
    assert_whole(depute.export(model, (torch.randn(3, 4),), partitioners=[backend]))
