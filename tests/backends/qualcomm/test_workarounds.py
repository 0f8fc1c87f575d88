"""Arguments for which the HTP's own op is wrong, crashes, or leaves its result unwritten."""

import pytest
import torch
import torch.nn.functional as F

import depute
from depute.partitioners import NoFallback
from depute_qualcomm import QnnQuantizer
from tests.helpers.common import Fn

CASES = {
    "pad after": (lambda x: F.pad(x + x, [0, 1, 0, 1]).relu(), [1, 28, 32, 8]),
    "sum with itself": (lambda x: (y := x.relu()[:, 1:]) + y, [1, 28, 8, 32]),
    "pool of one column": (lambda x: F.max_pool2d(x + x, [3, 1], 2), [1, 3, 16, 2]),
    "padded pool": (lambda x: F.max_pool2d(x + x, 2, 2, 1), [2, 4, 32, 32]),
    "wide pool": (lambda x: F.max_pool2d(x + x, 7, 2, 3), [1, 28, 32, 16]),
    "maximum over a dim of 1": (lambda x: (x + x).amax((2, 3), True), [1, 8, 8, 1]),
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
            torch.nn.ConvTranspose2d(8, 4, 2, stride=2, output_padding=1),
            7,
            "output_padding is over",
        ),
        (torch.nn.Conv2d(8, 1, 3, padding=1), 1, "one output channel"),
    ],
)
def test_a_convolution_that_would_be_wrong_is_declined(layer, width, reason):
    program = depute.export(layer, (torch.randn(1, 8, 8, width),), partitioners=["qualcomm"])
    assert reason in str(program.report)
