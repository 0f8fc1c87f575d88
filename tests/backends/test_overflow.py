"""A run that overflows fp16, though the example did not, is an error and not a wrong answer."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import depute
from depute.partitioners import NoFallback
from depute_mps import MPSPartitioner
from tests.backends.support import QUALCOMM
from tests.helpers.common import Fn

X = torch.linspace(0.6, 1.5, 16).view(2, 8)
WEIGHT = torch.linspace(1, 9, 64).view(8, 8)
KEEPING_INFINITY = ["coreml", pytest.param(MPSPartitioner(precision="fp16"), id="mps")]


def load(function, backend, example=X):
    program = depute.export(Fn(function), (example,), partitioners=[backend])
    return depute.load(program.buffer)


def assert_right(module, function, x):
    np.testing.assert_allclose(module.run(x)[0], function(x), rtol=0.01, atol=0.005)


@pytest.mark.parametrize("backend", [*KEEPING_INFINITY, "mediatek", QUALCOMM])
@pytest.mark.parametrize("function", [lambda x: x @ WEIGHT, lambda x: x * x.flip(1)])
def test_an_overflow_is_refused_and_its_remedy_works(backend, function):
    module = load(function, backend)
    message = "(?s)because an op on .* overflowed fp16.*example.*test_overflow.py"
    with pytest.raises(depute.InputError, match=message):
        module.run(X * 9000)
    assert_right(module, function, X)
    assert_right(load(function, backend, X * 9000), function, X * 9000)


@pytest.mark.parametrize("backend", KEEPING_INFINITY)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_input_past_the_range_is_refused(backend, sign):
    module = load(lambda x: (x * 1e-3).relu(), backend)
    with pytest.raises(depute.InputError, match="600000.0, but aten.mul.Tensor reads it in fp16"):
        module.run(X * 1e6 * sign)


@pytest.mark.parametrize("backend", KEEPING_INFINITY)
@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda x: x * 2, torch.inf),
        (lambda x: x * 2, torch.nan),
        (lambda x: (x * 2).log() + 1, 0),
        (lambda x: x.masked_fill(x < 0, -torch.inf), -1),
        (lambda x: (x + 1).softmax(-1), -1e9),
    ],
)
def test_an_infinity_that_pytorch_has_too_passes(backend, function, value):
    x = X.clone()
    x[0, 0] = value
    assert_right(load(function, backend), function, x)


def test_a_mask_of_minus_infinity_does_not_turn_the_check_off():
    mask = torch.full((2, 2), -torch.inf).triu(1)

    def function(x):
        return F.scaled_dot_product_attention(*[x[None]] * 3, mask) @ WEIGHT

    program = depute.export(Fn(function), (X,), partitioners=["coreml", NoFallback()])
    with pytest.raises(depute.InputError, match="overflowed fp16"):
        depute.load(program.buffer).run(X * 9000)
