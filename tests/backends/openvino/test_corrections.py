"""Values and arguments that OpenVINO's own kernels and passes get wrong."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.partitioners import NoFallback
from tests.helpers.common import Fn, snr_db


def run(function, x):
    example = (torch.ones_like(x),)
    program = depute.export(Fn(function), example, partitioners=["openvino", NoFallback()])
    return depute.load(program.buffer).run(x)[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.amax(-1),
        lambda x: (-x).amin((2, 3), True),
        lambda x: x.masked_fill(x > 0, -torch.inf).max(2)[0],
        lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.max_pool1d(x[0], 2, dilation=2),
    ],
)
def test_a_maximum_of_only_minus_infinity(function):
    x = torch.randn(1, 3, 6, 6)
    x[0, 0], x[0, 1], x[0, 2, :4] = -torch.inf, torch.finfo(x.dtype).min, -torch.inf
    np.testing.assert_array_equal(run(function, x), function(x))


def test_softplus_keeps_its_precision_far_to_the_left():
    x = torch.linspace(-80, 30, 999)
    np.testing.assert_allclose(run(F.softplus, x), F.softplus(x), rtol=1e-4)


@pytest.mark.parametrize("function", [lambda x: x.softmax(-1), lambda x: (x + 1).log_softmax(0)])
def test_a_softmax_of_infinity_is_nan_throughout(function):
    x = torch.randn(3, 4)
    x[0, 0], x[1, 2] = torch.inf, -torch.inf
    np.testing.assert_allclose(run(function, x), function(x), rtol=1e-5)


KERNEL, COLUMNS = torch.linspace(-1, 1, 144).view(4, 4, 3, 3), torch.tensor([0.5, -1.0, 2.0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.conv2d(x * COLUMNS, KERNEL, padding=1),
        lambda x: F.conv2d(x / COLUMNS[:, None] * 2, KERNEL[:, :1], padding=1, groups=4),
        lambda x: F.conv2d(F.pad(x * COLUMNS, [1] * 4), KERNEL),
        lambda x: 1 / -x.relu(),
        lambda x: x / (x.relu() * -2),
    ],
)
def test_a_scaling_that_openvino_would_get_wrong(function):
    def model(x):
        return function(F.conv2d(x, KERNEL.flip(0), padding=1))

    x = torch.linspace(-1, 1, 36).view(1, 4, 3, 3)
    program = depute.export(Fn(model), (x,), partitioners=["openvino"], check=False)
    np.testing.assert_allclose(depute.load(program.buffer).run(x)[0], model(x), 1e-4, 1e-4)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(1, 3, (2, 3), (1, 4)),
        nn.MaxPool2d(2, 3, 1, ceil_mode=True),
        nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1, 3, 1)),
    ],
)
def test_a_window_that_openvino_would_get_wrong(layer):
    x = torch.randn(2, 1, 8, 4)
    program = depute.export(layer, (x,), partitioners=["openvino"], check=False)
    np.testing.assert_allclose(depute.load(program.buffer).run(x)[0], layer(x).detach(), 0, 1e-5)


def test_a_sum_before_a_new_dim():
    def model(x):
        return x.unsqueeze(2).sum(0, keepdim=True) + torch.arange(4.0).view(4, 1, 1)

    x = torch.randn(3, 4, 5)
    program = depute.export(Fn(model), (x,), partitioners=["openvino"], check=False)
    np.testing.assert_allclose(depute.load(program.buffer).run(x)[0], model(x), 0, 1e-5)


@pytest.mark.parametrize(
    "extreme", [lambda x: x.amax(1, True), lambda x: x.amin(1, True), nn.AdaptiveMaxPool2d(1)]
)
def test_an_extreme_that_is_quantized(extreme):
    torch.manual_seed(0)
    x = torch.randn(1, 4, 4, 32)
    weight = torch.randn(8, extreme(x).shape[1], 1, 1)
    model = Fn(lambda x: F.conv2d(extreme(x.tanh() - 1.5), weight))
    quantized = depute.quantize(model, (x,), quantizer="openvino", calibration=[(x,)])
    program = depute.export(quantized, (x,), partitioners=["openvino"], check=False)
    assert snr_db(depute.load(program.buffer).run(x)[0], quantized.module()(x)) > 30


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cat([x.relu(), -x], 1),
        lambda x: torch.stack([x.relu(), -x], 1),
        lambda x: x.sum((0, 1)),
        lambda x: x * torch.linspace(-1, 1, 6),
    ],
)
def test_an_op_before_a_quantized_linear_layer(function):
    torch.manual_seed(0)
    x, weight = torch.randn(1, 4, 6), torch.randn(5, 6)
    model = Fn(lambda x: F.linear(function(x), weight))
    quantized = depute.quantize(model, (x,), quantizer="openvino", calibration=[(x,)])
    program = depute.export(quantized, (x,), partitioners=["openvino"], check=False)
    assert snr_db(depute.load(program.buffer).run(x)[0], quantized.module()(x)) > 30


GAIN = torch.linspace(0.5, 2, 8)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x * GAIN[:, None] + GAIN[:, None]).amin(0), [2, 8, 8]),
        (lambda x: (GAIN[:, None] * x + GAIN[:, None]).amin(0), [2, 8, 8]),
        (lambda x: F.batch_norm(x, GAIN, GAIN).amax(0), [2, 8, 8]),
        (lambda x: F.pixel_shuffle(F.group_norm(x, 1), 2), [1, 32, 4, 4]),
        (lambda x: F.group_norm(x, 4)[..., 3], [1, 4, 4, 8, 32]),
    ],
)
def test_a_gain_before_an_op_that_moves_the_channels(function, shape):
    model, x = Fn(lambda m, x: m.layer(function(x)), layer=nn.Linear(8, 5)), torch.randn(shape)
    quantized = depute.quantize(model, (x,), quantizer="openvino", calibration=[(x,)])
    program = depute.export(quantized, (x,), partitioners=["openvino"], check=False)
    assert snr_db(depute.load(program.buffer).run(x)[0], model(x)) > 25
