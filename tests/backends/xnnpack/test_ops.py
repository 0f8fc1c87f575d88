"""Each op runs wholly on XNNPACK and gives PyTorch's answer."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from tests.backends.xnnpack.cases import CASES, IMAGE, Both, after_conv, each, inputs_for, norm
from tests.backends.xnnpack.support import assert_matches, eager, export, with_specials
from tests.helpers.common import as_module, assert_whole


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    model, inputs = CASES[name][0], inputs_for(name)
    program = export(model, inputs)
    assert_whole(program)
    module = depute.load(program.buffer, threads=2)
    assert_matches(module.run(*inputs), eager(model, inputs))
    for i, x in enumerate(inputs):
        special = [*inputs[:i], with_specials(x), *inputs[i + 1 :]]
        # With AVX-512, oneDNN makes NaN of gelu(inf); PyTorch's own kernels do not.
        with torch.backends.mkldnn.flags(enabled=False):
            assert_matches(module.run(*special), eager(model, special))


def test_threads_do_not_change_results():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(32, 64, 3),
        nn.Conv2d(64, 64, 7, groups=64),
        nn.Upsample((40, 40), mode="bilinear"),
    ]
    model = Both(
        nn.Sequential(*layers), lambda body, x: torch.cat([y := body(x), (y.abs() + 1).sqrt()], 1)
    )
    inputs = [torch.randn(2, 32, 33, 35)]
    file = export(model, inputs).buffer
    alone = depute.load(file, threads=1).run(*inputs)
    assert_matches(alone, eager(model, inputs))
    for threads in (2, 5, 40):
        assert (depute.load(file, threads=threads).run(*inputs)[0] == alone[0]).all()


FUNCTIONS = [
    *(torch.exp, torch.log, torch.sqrt, torch.rsqrt, torch.sigmoid, torch.tanh, torch.sin),
    *(torch.cos, torch.round, torch.floor, torch.ceil, F.elu, F.silu, F.hardswish, F.gelu),
    *(F.mish, F.softplus, torch.log1p, torch.expm1),
]


def test_functions_are_accurate_over_the_whole_range():
    sizes = torch.cat([torch.logspace(-44, 38, 4000), torch.linspace(0, 100, 4001)])
    sizes = torch.cat([sizes, torch.arange(0, 700_000, 37) * (math.pi / 2)])
    x = torch.cat([sizes, -sizes])
    results = depute.load(export(each(*FUNCTIONS), [x]).buffer).run(x)
    for function, got in zip(FUNCTIONS, results, strict=True):
        want = function(x.double()).float()
        floor = 1e-6 if function in (F.gelu, F.hardswish) else 1e-35
        torch.testing.assert_close(
            torch.tensor(got),
            want,
            rtol=2e-6,
            atol=floor,
            equal_nan=True,
            msg=lambda m, f=function: f"{f}: {m}",
        )


def decibels(signal, noisy):
    noise = (torch.as_tensor(noisy).double() - signal).square().sum()
    return 10 * math.log10(signal.double().square().sum() / noise)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(2048, 64), nn.GELU(), nn.Linear(64, 32)), (8, 2048)),
        (lambda: nn.Sequential(nn.Conv2d(6, 32, 3), norm(nn.BatchNorm2d, 32), nn.PReLU()), IMAGE),
        (lambda: after_conv(lambda x: F.max_pool2d(x * 0.3 + 1, 2).softmax(1)), IMAGE),
    ],
)
def test_half_is_as_accurate_as_eager(build, shape):
    torch.manual_seed(0)
    half, x = as_module(build()).half(), torch.randn(shape).half()
    (exact,) = eager(copy.deepcopy(half).float(), [x.float()])
    program = export(half, [x])
    assert_whole(program)
    (got,) = depute.load(program.buffer).run(x)
    assert got.dtype == "float16"
    assert decibels(exact, got) >= decibels(exact, eager(half, [x])[0]) - 3


def test_half_promotes_with_float():
    inputs = [torch.randn(4, 5).half(), torch.randn(5)]
    program = export(torch.mul, inputs)
    assert_whole(program)
    assert_matches(depute.load(program.buffer).run(*inputs), eager(torch.mul, inputs))


def test_negating_zero_gives_minus_zero():
    x = torch.tensor([0.0, -0.0, 2.0])
    (got,) = depute.load(export(as_module(lambda x: 1 / -x), (x,)).buffer).run(x)
    assert got.tolist() == [-math.inf, math.inf, -0.5]


def test_half_is_rounded_where_the_difference_would_show():
    def forward(x, mask):
        return (x * 10).floor(), (x + mask).softmax(-1)

    x, mask = torch.tensor([[0.1, 0.7, 2, 3]]).half(), torch.full((1, 4), -65504).half()
    got = depute.load(export(as_module(forward), [x, mask]).buffer).run(x, mask)
    assert [y.tolist() for y in got] == [y.tolist() for y in forward(x, mask)]


def test_a_norm_is_not_folded_if_half_weights_would_underflow():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(4, 2, 1, bias=False), nn.BatchNorm2d(2)).eval()
    with torch.no_grad():
        model[0].weight[0], model[1].weight[0], model[1].running_var[0] = 1e-3, 0.01, 1e3
    x = (torch.rand(1, 4, 3, 3) * 1000 + 1000).half()
    [got] = depute.load(export(model.half(), [x]).buffer).run(x)
    torch.testing.assert_close(torch.tensor(got)[:, 0], model(x)[:, 0], rtol=4e-3, atol=0)
