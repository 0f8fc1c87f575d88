"""Arguments for which the HTP's own op is wrong, crashes, or leaves its result unwritten."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.partitioners import NoFallback
from depute_qualcomm import QnnPartitioner, QnnQuantizer
from tests.helpers.common import Fn

CASES = {
    "pad after": (lambda x: F.pad(x * 2, [0, 1, 0, 1]).relu(), [1, 28, 32, 8]),
    "sum with itself": (lambda x: (y := x.relu()[:, 1:]) + y, [1, 28, 8, 32]),
    "pool of one column": (lambda x: F.max_pool2d(x * 2, [3, 1], 2), [1, 3, 16, 2]),
    "padded pool": (lambda x: F.max_pool2d(x * 2, 2, 2, 1), [2, 4, 32, 32]),
    "wide pool": (lambda x: F.max_pool2d(x * 2, 7, 2, 3), [1, 28, 32, 16]),
    "pool of one window": (lambda x: F.max_pool1d(x * 2, 5), [1, 33, 8]),
    "padded pool of one column": (
        lambda x: F.max_pool2d(x * 2, [1, 7], [4, 5], [0, 3]),
        [1, 1, 4, 1],
    ),
    "pool with a stride of 8": (lambda x: F.max_pool2d(x * 2, 8), [1, 8, 16, 32]),
    "product after expand": (lambda x: (x * 3).expand(2, 65) * 2, [2, 1]),
    "maximum over a dim of 1": (lambda x: (x * 2).amax((2, 3), True), [1, 8, 8, 1]),
}


@pytest.mark.parametrize("scheme", [None, "8a8w"])
@pytest.mark.parametrize("name", CASES)
def test_a_second_run_is_right(name, scheme):
    torch.manual_seed(0)
    function, shape = CASES[name]
    model, runs = Fn(function), [(torch.randn(shape),) for _ in range(2)]
    if scheme:
        model = depute.quantize(model, runs[0], quantizer=QnnQuantizer(scheme), calibration=runs)
    program = depute.export(model, runs[0], partitioners=["qualcomm", NoFallback()], check=False)
    module = depute.load(program.buffer)
    for (x,) in runs:
        want = function(x)
        error = (torch.tensor(module.run(x)[0]) - want).abs().max()
        assert error <= (0.03 if scheme else 0.002) * want.abs().max()


def test_a_quantized_matmul_of_rank_5():
    x, weight = torch.randn(1, 3, 16, 3, 16), torch.randn(16, 3)
    model = depute.quantize(
        Fn(lambda x: x @ weight), (x,), quantizer="qualcomm", calibration=[(x,)]
    )
    (got,) = depute.load(depute.export(model, (x,), partitioners=["qualcomm"]).buffer).run(x)
    assert (torch.tensor(got) - x @ weight).norm() < 0.03 * (x @ weight).norm()


@pytest.mark.parametrize(
    ("layer", "width", "reason"),
    [
        (
            nn.ConvTranspose2d(8, 4, 2, stride=2, output_padding=1),
            7,
            "output_padding is over",
        ),
        (nn.Conv2d(8, 1, 3, padding=1), 1, "one output channel"),
    ],
)
def test_a_convolution_that_would_be_wrong_is_declined(layer, width, reason):
    program = depute.export(layer, (torch.randn(1, 8, 8, width),), partitioners=["qualcomm"])
    assert reason in str(program.report)


# Each layer, with the shape of its input.
LAYERS = {
    "dilated row": (nn.Conv1d(4, 8, 3, padding=4, dilation=4), [1, 4, 24]),
    "long kernel on a row": (nn.Conv1d(4, 8, 15, padding="same"), [1, 4, 48]),
    "one strided position": (nn.Conv1d(8, 4, 3, 4, 1), [1, 8, 3]),
    "one dilated position": (nn.Conv1d(2, 2, 3, 2, 1, 2), [1, 2, 3]),
    "one channel": (nn.Conv2d(1, 1, 3, (2, 3)), [1, 1, 16, 33]),
    "large depthwise": (nn.Conv2d(33, 33, 9, 2, (0, 4), groups=33), [2, 33, 40, 32]),
    "large dilated depthwise": (nn.Conv1d(4, 4, 9, 1, 8, 2, groups=4), [1, 4, 32]),
    "few channels past a block": (nn.Conv2d(36, 36, 2, 2, groups=36), [1, 36, 8, 8]),
    "stride over the kernel": (nn.Conv2d(33, 33, 3, 4, (0, 1), groups=33), [1, 33, 7, 64]),
    "blur of an image": (nn.Conv2d(3, 3, 9, 1, 4, groups=3), [1, 3, 20, 8]),
    "first layer of SRCNN": (nn.Conv2d(3, 64, 9, 1, 4), [1, 3, 20, 32]),
    "large and strided": (nn.Conv2d(64, 4, 9, 2, 4), [2, 64, 16, 16]),
    "linear of rank 5": (nn.Linear(5, 4), [2, 3, 5, 4, 5]),
    "linear of one number": (nn.Linear(1, 5), [1, 1]),
    "wide padding": (nn.Conv2d(8, 2, (1, 5), padding=1), [1, 8, 8, 9]),
    "scale of each channel": (nn.Conv2d(33, 33, 1, 2, groups=33), [1, 33, 5, 3]),
}


@pytest.mark.parametrize("scheme", [None, "8a8w"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_that_the_htp_alone_gets_wrong(name, scheme):
    torch.manual_seed(0)
    layer, shape = LAYERS[name]
    layer.reset_parameters()
    model, x = layer, torch.randn(shape)
    if scheme:
        model = depute.quantize(layer, (x,), quantizer=QnnQuantizer(scheme), calibration=[(x,)])
    program = depute.export(model, (x,), partitioners=[QnnPartitioner("SM8850")], check=False)
    module, want = depute.load(program.buffer), layer(x).detach()
    module.run(-x)
    error = (torch.tensor(module.run(x)[0]) - want).abs().max()
    assert error <= (0.05 if scheme else 0.005) * want.abs().max()


WEIGHT, ROWS = torch.linspace(-1, 1, 40).view(5, 8), torch.arange(33).view(33, 1) % 3 > 0


@pytest.mark.parametrize(
    ("function", "shape", "scheme"),
    [
        (lambda x: x * x.mean(2, True), [3, 1, 32, 1], None),
        (lambda x: x * F.adaptive_avg_pool2d(x, 1), [3, 1, 32, 1], None),
        (lambda x: torch.where(ROWS, x, -x), [2, 8, 2, 33, 3], None),
        (lambda x: F.adaptive_avg_pool2d(x.exp(), 1), [2, 8, 8, 1], "16a8w"),
        (lambda x: F.pad(x, [2, 2, 1, 0], mode="reflect") + 1, [2, 3, 64, 4], "16a8w"),
        (lambda x: F.pad(x, [1, 1, 0, 0], mode="replicate") + 1, [2, 1, 64, 2], "16a8w"),
        (lambda x: F.linear(x.clamp(-0.5, 1).maximum(WEIGHT[3, :1]), WEIGHT), [16, 8], "16a8w"),
        (lambda x: F.linear(F.scaled_dot_product_attention(x, x, x), WEIGHT), [1, 16, 8], "16a8w"),
    ],
)
def test_ops_that_are_wrong_only_together_or_at_some_sizes(function, shape, scheme):
    model, x = Fn(function), torch.randn(shape)
    if scheme:
        model = depute.quantize(model, (x,), quantizer=QnnQuantizer(scheme), calibration=[(x,)])
    program = depute.export(model, (x,), partitioners=[QnnPartitioner("SM8450")], check=False)
    error = torch.tensor(depute.load(program.buffer).run(x)[0]) - function(x)
    assert error.abs().max() <= 0.02 * function(x).abs().max()
