"""Inputs, unlike the example, on which a careless order of operations gives a wrong answer."""

import pytest
import torch
import torch.nn.functional as F

import depute
from tests.helpers.common import Fn


def assert_matches(function, example, inputs, rtol=0):
    module = depute.load(depute.export(Fn(function), example, partitioners=[]).buffer)
    got, want = torch.as_tensor(module(*inputs)), function(*inputs)
    torch.testing.assert_close(got.to(want.dtype), want, rtol=rtol, atol=0)


@pytest.mark.parametrize(
    "add",
    [
        lambda x, i, y: x.index_add(0, i, y),
        lambda x, i, y: x.scatter_add(0, i[:, None].expand_as(y), y),
        lambda x, i, y: x.scatter_reduce(0, i[:, None].expand_as(y), y, "mean", include_self=False),
    ],
)
def test_many_bfloat16_values_added_to_one_row(add):
    zeros, rows = torch.zeros(2000, 16, dtype=torch.bfloat16), torch.arange(2000)
    assert_matches(add, (zeros, rows, zeros + 1), (zeros, rows * 0, zeros + 1))


def test_values_on_the_edges_of_a_histogram():
    def counts(x):
        return torch.histogram(x, 100, range=(0.0, 1.0))[0]

    assert_matches(counts, (torch.rand(101),), (torch.arange(101) / 100,))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_ldexp_undoes_frexp_over_the_whole_range(dtype):
    info = torch.finfo(dtype)
    x = torch.tensor([0, 1, -info.max, info.tiny, info.tiny * info.eps], dtype=dtype)
    assert_matches(lambda x: torch.ldexp(*torch.frexp(x)), (torch.rand(5).to(dtype),), (x,))


def test_an_fp16_bilinear_whose_outer_product_would_overflow():
    x, weight = torch.rand(2, 8).half(), torch.full((3, 8, 8), 0.001).half()
    assert_matches(F.bilinear, (x, x + 1, weight), (x + 300, x + 300, weight), rtol=2e-3)


@pytest.mark.parametrize("shape", [(1, 2, 256, 256, 16), (1, 1, 1, 500_000, 2)])
def test_an_average_pool_over_many_rows(shape):
    module = depute.load(
        depute.export(torch.nn.AdaptiveAvgPool3d(1), (torch.randn(shape),), partitioners=[]).buffer
    )
    assert module(torch.full(shape, 0.1)) == pytest.approx(0.1, rel=1e-6)
