"""Hardware that loses NaN and infinity gives PyTorch's answer, or refuses the run."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import depute
from depute.partitioners import NoFallback, Restrict
from depute.plugins import Unsupported, conformance
from depute.plugins.conformance.cases import all_cases
from tests.backends.support import QUALCOMM
from tests.helpers.common import Fn

pytestmark = pytest.mark.parametrize("backend", ["mediatek", QUALCOMM])
X = torch.linspace(0.6, 1.5, 16).view(2, 8)
INF = torch.inf


def export(function, partitioner, example=X, *others):
    return depute.export(Fn(function), (example,), partitioners=[partitioner, *others])


def holding(value, count=1):
    x = X.clone()
    x[0, :count] = value
    return x


def assert_right(program, function, x):
    (got,) = depute.load(program.buffer).run(x)
    np.testing.assert_allclose(got, function(x), rtol=0.01, atol=0.005)


def checks_in(program):
    module = depute.load(program.buffer)
    module._native.record(True)
    module.run(X)
    return sum("check_range" in event[0] for event in module._native.record(False))


# Each case has a function, an input that it must refuse, and what the message says.
REFUSED = {
    "root": (lambda x: (x * 2).sqrt(), holding(-1), "is -2.0, but aten.sqrt.default needs values"),
    "inverse root": (lambda x: (x * 2).rsqrt(), holding(0), "is 0.0, but aten.rsqrt"),
    "power": (lambda x: (x * 2) ** 0.5, holding(-1), "is -2.0, but aten.pow"),
    "inverse square": (lambda x: (x * 2) ** -2, holding(1e-3), "aten.pow.* magnitudes from 0.0039"),
    "0 / 0": (lambda x: x / (x * 2), holding(0), "is 0.0, but aten.div.Tensor needs magnitudes"),
    "tiny divisor": (lambda x: x / (x * 2), holding(1e-6), "aten.div.Tensor needs magnitudes"),
    "input past fp16": (lambda x: x * 1e-3, holding(-1e6), "is -1000000.0, but aten.mul"),
    "infinite input": (lambda x: x * x, holding(-INF), "is -inf, but aten.mul"),
    "masked row": (lambda x: ((x + 1) / 8).softmax(-1) @ X.T, holding(-INF, 8), "row's maximum"),
    "filled row": (
        lambda x: x.masked_fill(x < 0, -INF).softmax(-1) @ X.T,
        holding(-1, 8),
        "row's maximum",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_run_that_would_lose_a_nan_is_refused(backend, name):
    inner, bad, message = REFUSED[name]

    def function(x):
        return inner(x).amax(1)

    program = export(function, Restrict(backend), X, NoFallback())
    assert len(program.report.partitions) == 1
    module = depute.load(program.buffer)
    with pytest.raises(depute.InputError, match=f"(?s){message}.*{backend}.*test_finite_only.py"):
        module.run(bad)
    np.testing.assert_allclose(module.run(X)[0], function(X), rtol=0.01)


REPLACED = {
    "clamp": lambda x: (x * 2).log().clamp(-30, 30),
    "where": lambda x: torch.where(x > 0, (x * 2).rsqrt() * 3, x),
    "nan_to_num": lambda x: (x / (x * 2)).nan_to_num(7),
    "sigmoid": lambda x: (1 / (x * 2)).sigmoid(),
    "exp": lambda x: (x * -20).exp().clamp(max=100) * 0.01,
    "softmax": lambda x: x.masked_fill(x < 0.5, -INF).softmax(-1).nan_to_num(0) @ X.T,
}


@pytest.mark.parametrize("name", REPLACED)
def test_a_model_may_replace_its_nan(backend, name):
    program = export(function := REPLACED[name], backend)
    for x in (X, holding(0), holding(0, 8), *[holding(-1)] * (name != "clamp")):
        assert_right(program, function, x)


@pytest.mark.parametrize("mask", [-INF, torch.finfo(torch.float32).min, -1e6])
def test_a_mask_passes_though_the_example_had_none(backend, mask):
    def function(x):
        return ((x + 1) / 2).softmax(-1) @ X.T

    assert_right(export(function, backend, X, NoFallback()), function, holding(mask, 7))


@pytest.mark.parametrize(("function", "value"), [(torch.sqrt, -1), (torch.neg, -INF)])
def test_an_op_that_the_example_takes_out_of_range_stays_in_fp32(backend, function, value):
    program = export(function, backend, holding(value))
    assert "the example's NaN or infinity" in str(program.report)
    assert_right(program, function, holding(value, 3))


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: (x.relu() + 1).rsqrt(), 1),
        (lambda x: x / (x.abs().mean(1, True) + 0.1), 1),
        (lambda x: x / X, 1),
        (lambda x: F.scaled_dot_product_attention(*[(x * 2)[None]] * 3), 1),
        (lambda x: (x.relu() - 0.1).rsqrt(), 2),
    ],
)
def test_an_operand_that_is_always_safe_is_not_copied_out(backend, function, count):
    program = export(function, backend, X, NoFallback())
    assert checks_in(program) == count


def test_a_quantized_model_has_no_checks(backend):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()).eval()
    quantized = depute.quantize(model, (X,), quantizer=backend, calibration=[(X,)])
    assert checks_in(depute.export(quantized, (X,), partitioners=[backend])) == 0


@pytest.mark.slow
def test_the_finite_numbers_of_the_cases_that_hold_nan(backend):
    """Conformance has its zeros of both signs beside a NaN, for which the whole run is refused."""
    passed = 0
    for case in (case for case in all_cases().values() if "special(" in case.tensors):
        model, runs, settings = case.build()
        finite = [tuple(x.nan_to_num(2, 4, -4) for x in run) for run in runs]
        with contextlib.suppress(Unsupported):
            conformance.check(backend, model, finite, **settings)
            passed += 1
    assert passed >= 25


def test_a_complex_constant_has_no_bounds(backend):
    phases = torch.polar(torch.ones(8), torch.arange(8.0))

    def function(x):
        return (x * phases).sum(0).abs().sqrt()

    assert_right(export(function, backend), function, X * 2)
