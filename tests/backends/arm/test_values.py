"""Unquantized ops give PyTorch's values where a direct TOSA formula would not."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import depute
from tests.helpers.common import Fn, assert_whole


def run(function, *inputs):
    program = depute.export(Fn(function), inputs, partitioners=["arm"])
    return depute.load(program.buffer).run(*inputs)[0], program


FLAT = {
    "layer norm": lambda x: F.layer_norm(x, [768], eps=1e-12),
    "group norm": lambda x: F.group_norm(x, 8),
    "instance norm": F.instance_norm,
    "var": lambda x: x.var(-1) * 1e6,
}


@pytest.mark.parametrize("name", FLAT)
def test_flat_rows_have_no_spread(name):
    got, program = run(FLAT[name], torch.randn(1, 8, 1).repeat(1, 1, 768) * 100)
    assert_whole(program)
    np.testing.assert_allclose(got, 0, atol=1e-6)


N = torch.arange(1.0, 200)
EXPOSED = {
    "a cast after a view": (lambda x: (x / 61).view(1, -1).int(), N * 61),
    "a cast after arithmetic": (lambda x: (x / x.abs() * 255).int(), N),
    "a comparison": (lambda x: x / x.amax(-1, keepdim=True) >= 1, N[:, None].repeat(1, 2)),
    "sqrt": (lambda x: x.sqrt().floor(), N * N),
    "pow": (lambda x: (x**0.5).ceil(), N * N),
    "mean": (lambda x: x.mean(-1) == 1, torch.ones(2, 41)),
    "log2": (lambda x: x.log2().floor(), 2 ** N[:30]),
}


@pytest.mark.parametrize("name", EXPOSED)
def test_a_discrete_op_gets_an_exact_input(name):
    function, x = EXPOSED[name]
    np.testing.assert_array_equal(run(function, x)[0], function(x))


@pytest.mark.parametrize(
    "function", [lambda x: (x / 8).floor(), lambda x: (x / 61).softmax(-1) > 0.1]
)
def test_a_division_whose_last_bit_is_safe_stays_delegated(function):
    assert_whole(run(function, N)[1])


@pytest.mark.parametrize(("dtype", "number"), [(torch.int8, 255), (torch.int16, 65535)])
def test_a_scalar_wraps_to_the_dtype_that_it_is_compared_in(dtype, number):
    def compare(x, y):
        masks = x == number, x > number, x <= y, y != x
        return torch.stack([*(m.to(dtype) for m in masks), x.maximum(y), x.clamp(max=y)])

    inputs = torch.arange(-2, 3, dtype=dtype), torch.tensor(number, dtype=torch.int32)
    got, program = run(compare, *inputs)
    assert_whole(program)
    np.testing.assert_array_equal(got, compare(*inputs))
