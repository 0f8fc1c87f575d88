"""What the passes leave of a partition, and that it still gives PyTorch's answer."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.backends.cadence.support import export_whole, kinds_of, quantize, run_on_both, steps_off
from tests.helpers.common import Fn

# Functions of an image [1, 4, 8, 8] and of `m.conv`, which is 3x3, or `m.point`, which is 1x1.
CASES = {
    "transposes cancel": (
        lambda m, x: m.conv(x.view(1, 8, 8, 4).permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
        "conv",
    ),
    "1x1 is linear": (lambda m, x: m.point(x).relu(), "copy linear copy"),
    "zeros go to the convolution": (lambda m, x: m.conv(F.pad(x, (2, 0, 1, 3))), "copy conv copy"),
    "other padding stays": (
        lambda m, x: m.conv(F.pad(x, (2, 0), value=1.0)),
        "copy copy copy conv copy",
    ),
    "tables compose": (lambda m, x: (x * 3).tanh().add(1).sqrt(), "lookup"),
    "a table that is used twice stays": (
        lambda m, x: (y := x.tanh()).sigmoid() + y,
        "lookup lookup add",
    ),
    "the pool goes first": (
        lambda m, x: F.max_pool2d(m.point(x).tanh(), 2).clamp(max=0.3),
        "copy linear max_pool lookup copy",
    ),
    "but not before a function that falls": (
        lambda m, x: F.max_pool2d(m.point(x).abs(), 2),
        "copy linear lookup max_pool copy",
    ),
    "a clamp joins the pool": (
        lambda m, x: F.max_pool2d(x.view(1, 1, 16, 16).relu(), 2),
        "max_pool",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_steps(name):
    function, kinds = CASES[name]
    x = torch.randn(1, 4, 8, 8)
    quantized = quantize(Fn(function, conv=nn.Conv2d(4, 4, 3), point=nn.Conv2d(4, 4, 1)), x)
    program = export_whole(quantized)
    assert kinds_of(program) == kinds
    off = steps_off(quantized, program, x).abs()
    assert (off > 0).float().mean() < 0.02


def test_outputs_that_share_a_buffer():
    def outputs(x):
        y = x.tanh()
        return y, y.view(-1), y.t(), y[1:], y.relu()

    x = torch.randn(5, 7)
    quantized = quantize(Fn(outputs), x)
    for got, want in zip(
        run_on_both(export_whole(quantized), x), quantized.module()(x), strict=True
    ):
        assert torch.equal(torch.from_numpy(got), want)


def test_padding_that_a_sum_has_moved_is_not_zeros():
    """The sum changes only the zero point, so it leaves no step behind."""
    x = torch.randn(1, 4, 8, 8).clamp(-1.5, 1.5)
    quantized = quantize(Fn(lambda m, x: m.conv(F.pad(x, (2, 0)) + 1), conv=nn.Conv2d(4, 4, 3)), x)
    program = export_whole(quantized)
    assert "lookup" not in kinds_of(program)
    assert steps_off(quantized, program, x).abs().max() <= 1
