"""Where integer arithmetic runs out of bits: each op is still within a step of PyTorch's."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.plugins import conformance
from depute_arm import ArmQuantizer, TosaPartitioner
from tests.backends.arm.support import quantized
from tests.helpers.common import Fn

TOSA = TosaPartitioner("TOSA-1.0+INT+int16")


def f(*shape):
    return torch.randn(shape)


def rows_of_many_sizes():
    return f(6, 96) * torch.tensor([50, 5, 0.5, 0.05, 0.005, 0])[:, None]


def one_peak(length):
    x = f(2, length) * 0.1
    x[:, 0] = 12
    return x


def attend(**settings):
    return Fn(lambda *inputs: F.scaled_dot_product_attention(*inputs, **settings))


def dead():
    layer = nn.Linear(64, 8)
    nn.init.constant_(layer.bias, -20)
    return nn.Sequential(layer, nn.ReLU())


def heads(length, size=1):
    return f(1, 2, length, 16) * size, f(1, 2, length, 16) * size, f(1, 2, length, 16)


CASES = {
    "softmax of a vocabulary": lambda: (nn.Softmax(-1), one_peak(30000)),
    "flat softmax": lambda: (nn.Softmax(-1), f(2, 2000) * 0.3),
    "log softmax of a vocabulary": lambda: (nn.LogSoftmax(-1), one_peak(30000)),
    "layer norm of quiet rows": lambda: (nn.LayerNorm(96), rows_of_many_sizes()),
    "layer norm under its eps": lambda: (nn.LayerNorm(96), f(4, 96) * 1e-3),
    "wide layer norm": lambda: (nn.LayerNorm(4096), f(2, 4096) + 3),
    "rms norm of quiet rows": lambda: (nn.RMSNorm(96), rows_of_many_sizes()),
    "long attention": lambda: (attend(), *heads(200)),
    "sharp causal attention": lambda: (attend(is_causal=True), *heads(24, 4)),
    "attention with a hidden row": lambda: (attend(), *heads(6), torch.ones(6, 6).tril(-1) > 0),
    "a layer that is never active": lambda: (dead(), f(4, 64)),
    "scales far apart": lambda: (Fn(torch.add), f(64) * 1000, f(64) * 1e-3),
    "a difference that cancels": lambda: (Fn(torch.sub), x := f(64), x + f(64) * 0.02),
    "a large number added": lambda: (Fn(lambda x: x + 1e4), f(64)),
    "times zero": lambda: (Fn(lambda x: x * 0), f(64)),
    "a negative factor": lambda: (Fn(lambda x: x * -0.3), f(64)),
    "a step in the function": lambda: (Fn(torch.floor), f(300) * 3),
    "a mean of a large image": lambda: (nn.AdaptiveAvgPool2d(1), f(1, 2, 80, 80) + 0.1),
    "a constant mask": lambda: (Fn(lambda x: x.masked_fill(torch.eye(8) > 0, -9.0)), f(8, 8)),
}


@pytest.mark.parametrize("scheme", ["int8", "16a8w"])
@pytest.mark.parametrize("name", CASES)
def test_within_a_step(name, scheme):
    model, *inputs = CASES[name]()
    conformance.check(TOSA, model.eval(), [inputs], quantized=True, quantizer=ArmQuantizer(scheme))


def attention_error(scheme, *inputs, **settings):
    """Return the largest error in quantization steps, and whether the backend took the op."""
    model = quantized(attend(**settings), inputs, ArmQuantizer(scheme), samples=1)
    program = depute.export(model, inputs, partitioners=[TOSA])
    (got,) = depute.load(program.buffer).run(*inputs)
    step = model.graph.output_node().args[0][-1].args[1]
    error = (torch.as_tensor(got) - model.module()(*inputs)).abs().max()
    return round(float(error / step)), bool(program.report.partitions)


@pytest.mark.parametrize(
    ("scheme", "keys", "delegated"), [("int8", 4096, True), ("16a8w", 512, False)]
)
def test_attention_with_one_dominant_key(scheme, keys, delegated):
    k, v = f(1, 1, keys, 8) * 0.1, torch.rand(1, 1, keys, 8)
    k[0, 0, 0], v[0, 0, 0] = 4, 0
    error, taken = attention_error(scheme, torch.ones(1, 1, 2, 8), k, v)
    assert error <= 1 and taken == delegated


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("outlier", "delegated"), [(15, True), (300, False)])
def test_attention_with_outliers_in_16_bits(outlier, delegated, is_causal):
    q, k, v = f(3, 1, 1, 32, 64)
    q[0, 0, 0, 0] = k[0, 0, 0, 1] = outlier
    error, taken = attention_error("16a8w", q, k, v, is_causal=is_causal)
    assert error <= 1 and taken == delegated
