"""What XNNPACK would get wrong is left to the portable kernels, with the reason."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from depute_xnnpack import XnnpackPartitioner
from tests.backends.xnnpack.cases import IMAGE
from tests.backends.xnnpack.support import assert_matches, eager, export

torch.manual_seed(0)
image = torch.randn(IMAGE)
DECLINED = {
    "neither float32 nor float16": (torch.add, image, image.int()),
    "float64": (torch.relu, image.double()),
    "more than 6 dims": (torch.relu, torch.randn(2, 1, 2, 1, 2, 1, 2)),
    "is empty": (torch.addmm, torch.randn(4), torch.randn(3, 0), torch.randn(0, 4)),
    "weight is computed at run time": (F.conv2d, image, torch.randn(2, 6, 3, 3)),
    "groups is 2": (nn.Conv3d(2, 2, 1, groups=2), image[None]),
    "its indices are used": (lambda x: x.max(1), image),
    "not below the stride": (nn.ConvTranspose2d(6, 2, 2, output_padding=1, dilation=2), image),
    "shorter than the stride": (nn.ConvTranspose2d(6, 2, 5, 3, 2), image[..., :1]),
    "skips past the kernel": (nn.MaxPool2d(2, 3), image),
    "dilated window that is padded": (nn.MaxPool2d(3, 1, 1, dilation=2), image),
    "result number 1 is used": (nn.MaxPool2d(2, return_indices=True), image),
    "divisor_override is 3": (nn.AvgPool2d(2, divisor_override=3), image),
    "differ in size or stride": (nn.AdaptiveAvgPool2d(7), image),
    "not the ratio of the sizes": (nn.Upsample(scale_factor=1.5, mode="bilinear"), image),
    "rounding_mode is floor": (lambda x: torch.div(x, 0.3, rounding_mode="floor"), image),
    "the exponent is 1.5": (lambda x: x**1.5, image),
    "step is 2": (lambda x: x[..., ::2], image),
    "is negative": (lambda x: F.pad(x, (-1, 2)), image),
    "one at a time": (torch.amax, torch.rand(5000)),
    "loses accuracy": (torch.sum, torch.rand(1 << 19)),
}


@pytest.mark.parametrize("reason", DECLINED)
def test_declined(reason):
    model, *inputs = DECLINED[reason]
    program = export(model, inputs)
    reasons = [fallback.reason for fallback in program.report.fallbacks]
    assert any(reason in given for given in reasons), reasons
    assert_matches(depute.load(program.buffer).run(*inputs), eager(model, inputs))


def test_ceil_mode_needs_static_sides():
    model = nn.MaxPool2d(3, 2, ceil_mode=True)
    program = export(model, [image], dynamic_shapes=({3: Dim.DYNAMIC(min=6, max=20)},))
    assert "known only at run time" in program.report.fallbacks[0].reason
    wider = torch.randn(2, 6, 9, 14)
    assert_matches(depute.load(program.buffer).run(wider), eager(model, [wider]))


def test_layer_norm_and_attention_stay_whole():
    def model(x):
        return F.scaled_dot_product_attention(*[F.layer_norm(x[0].relu(), [11])] * 3)

    ops = " ".join(tuned.op for tuned in export(model, [image]).report.tuned)
    assert "layer_norm" in ops and "scaled_dot_product_attention" in ops


@pytest.mark.parametrize("choice", [{"skip_ops": ["relu"]}, {"only_ops": ["convolution"]}])
def test_the_user_chooses_ops(choice):
    model = nn.Sequential(nn.Conv2d(6, 3, 3), nn.ReLU(), nn.Conv2d(3, 3, 1))
    program = export(model, [image], XnnpackPartitioner(**choice))
    assert len(program.report.partitions) == 2
    assert [fallback.op for fallback in program.report.fallbacks] == ["aten.relu.default"]
    assert_matches(depute.load(program.buffer).run(image), eager(model, [image]))
