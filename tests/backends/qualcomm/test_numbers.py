"""The edges of the HTP's arithmetic, and of the conversions around it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.partitioners import NoFallback
from depute.plugins import conformance
from tests.helpers.common import Fn

EVERY_HALF = torch.arange(-(2**15), 2**15).short().view(torch.float16)
EVERY_HALF = EVERY_HALF[EVERY_HALF.isfinite()].float().view(1, 31, 32, 64)


def load(model, *inputs):
    model = model if isinstance(model, nn.Module) else Fn(model)
    program = depute.export(model, inputs, partitioners=["qualcomm", NoFallback()], check=False)
    return depute.load(program.buffer)


FUNCTIONS = {
    "exp": torch.exp,
    "exp2": torch.exp2,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu-tanh": lambda x: F.gelu(x, approximate="tanh"),
    "elu": F.elu,
    "softplus": F.softplus,
    "hardswish": F.hardswish,
    "log": torch.log,
    "rsqrt": torch.rsqrt,
    "fourth power": lambda x: x**4,
    "cube": lambda x: x**3,
    "first power": lambda x: x**1,
    "fractional power": lambda x: x**0.3,
    "inverse fourth power": lambda x: x**-4,
    "quotient": lambda x: x / x.abs().clamp(min=1e-3),
}
# These refuse a number for which their result does not fit in fp16.
PARTIAL = ("exp", "exp2", "log", "rsqrt", "fractional power", "inverse fourth power")
PARTIAL += ("fourth power", "cube")


def test_functions_on_every_fp16_number():
    model = Fn(lambda *inputs: [f(x) for f, x in zip(FUNCTIONS.values(), inputs, strict=True)])
    inputs = [
        EVERY_HALF.where(function(EVERY_HALF).abs() <= 65504, 1) if name in PARTIAL else EVERY_HALF
        for name, function in FUNCTIONS.items()
    ]
    results, wrong = load(model, *map(torch.ones_like, inputs)).run(*inputs), {}
    for (name, function), x, got in zip(FUNCTIONS.items(), inputs, results, strict=True):
        got, want = torch.as_tensor(got).double(), function(x.double())
        want = want.where(want.abs() < 65520, want * torch.inf)
        # Within four roundings, of the result or of 1.
        near = (got - want).abs() <= 4 * 2**-10 * want.abs().clamp(min=1)
        if len(where := x[~near & (got != want)]):
            wrong[name] = len(where), where[0], where[-1]
    assert not wrong


def test_the_runtime_rounds_to_fp16_as_pytorch_does():
    ordered = EVERY_HALF.flatten().sort().values
    ties = (ordered[1:] + ordered[:-1]) / 2
    x = torch.stack([ties, ties.nextafter(ordered[1:]), ties.nextafter(ordered[:-1])])
    x = F.pad(x, (0, 1)).view(3, 31, 32, 64)
    (got,) = load(lambda x: x.transpose(0, 1), torch.ones_like(x)).run(x)
    np.testing.assert_array_equal(got, x.half().float().transpose(0, 1))


def test_tanh_after_a_matmul_is_not_approximated():
    runs = [(torch.randn(16, 32),), (torch.randn(16, 32),)]
    conformance.check("qualcomm", nn.Sequential(nn.Linear(32, 32), nn.Tanh()), runs)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 7e4])
def test_an_input_that_the_htp_would_misread_is_refused(value):
    x = torch.ones(3)
    module = load(torch.neg, x)
    with pytest.raises(depute.InputError, match=f"element 1 of .3. is {value}, but aten.neg"):
        module.run(torch.tensor([1, value, 1]))
    assert module.run(x)[0].tolist() == [-1, -1, -1]


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.float32).min])
def test_a_mask_hides(hidden):
    q, k, v = torch.randn(3, 1, 2, 4, 8)
    mask = torch.full((4, 4), hidden).triu(1)
    # The CPU may first rescale a mask that fp16 cannot hold.
    program = depute.export(
        Fn(F.scaled_dot_product_attention), (q, k, v, mask), partitioners=["qualcomm"], check=False
    )
    assert "aten.scaled_dot_product_attention.default" in program.report.partitions[-1].ops
    [result] = depute.load(program.buffer).run(q, k, v, mask)
    np.testing.assert_allclose(result, F.scaled_dot_product_attention(q, k, v, mask), atol=5e-3)


def test_attention_is_nearly_as_exact_as_fp16_allows():
    """On the HTP's own softmax, the error is 1.4e-3."""
    inputs = tuple(torch.randn(3, 1, 4, 8, 16).half().float())
    expected = F.scaled_dot_product_attention(*inputs)
    [result] = load(F.scaled_dot_product_attention, *inputs).run(*inputs)
    assert (torch.from_numpy(result) - expected).norm() < 6e-4 * expected.norm()


@pytest.mark.parametrize("index", [-1, 5, 2**32])
def test_an_index_out_of_range_is_refused(index):
    module = load(nn.Embedding(5, 4), torch.tensor([4, 0]))
    with pytest.raises(depute.InputError, match=f"index {index} is out of range for a size of 5"):
        module.run(torch.tensor([0, index]))
