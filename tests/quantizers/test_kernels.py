"""The portable kernels round exactly as PyTorch does."""

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torchao.quantization.quant_primitives  # noqa: F401

import depute
from tests.helpers.common import Fn

ops, ao = torch.ops.quantized_decomposed, torch.ops.torchao
FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def values(dtype=torch.float32, *sizes):
    """With many ties, and some beyond any range."""
    x = torch.randn(*sizes or (6, 96)) * 3
    x.view(-1)[::3] = torch.randint(-400, 400, (len(x.view(-1)[::3]),)) / 16
    return x.to(dtype)


def assert_exact(function, *inputs):
    program = depute.export(Fn(function), inputs, partitioners=[], check=False)
    got = depute.load(program.buffer).run(*inputs)
    for ours, theirs in zip(got, function(*inputs), strict=True):
        theirs = theirs.float() if theirs.dtype == torch.bfloat16 else theirs
        np.testing.assert_array_equal(ours, theirs.numpy(), strict=True)


@pytest.mark.parametrize("real", FLOATS, ids=str)
def test_per_tensor(real):
    def both(x):
        for dtype in (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32):
            low, high = max(torch.iinfo(dtype).min, -(2**30)), min(torch.iinfo(dtype).max, 2**30)
            for scale, zero in ((0.125, 3), (0.00037, 0)):
                yield (q := ops.quantize_per_tensor(x, scale, zero, low, high, dtype))
                yield ops.dequantize_per_tensor(q, scale, zero, low, high, dtype, out_dtype=real)

    assert_exact(lambda x: list(both(x)), values(real, 70, 1000))


def test_nan_and_infinity():
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -0.0])
    assert_exact(lambda x: [ops.quantize_per_tensor(x, 0.1, 5, -127, 127, torch.int8)], x)


@pytest.mark.parametrize("precision", [torch.float32, torch.float64], ids=str)
def test_per_channel_and_group(precision):
    def channels(x, scales, zeros, axis):
        rest = scales[: x.shape[axis]], zeros[: x.shape[axis]], axis, -128, 127, torch.int8
        return (q := ops.quantize_per_channel(x, *rest)), ops.dequantize_per_channel(q, *rest)

    def groups(x, scales, zeros):
        rest = scales[:18].view(6, 3), zeros[:18].view(6, 3), -8, 7, torch.int8, 32
        q = ops.quantize_per_channel_group(x, *rest)
        return q, ops.dequantize_per_channel_group(q, *rest, torch.float32)

    scales = torch.rand(18, dtype=precision) + 0.01
    scales[::2] = 0.125
    assert_exact(
        lambda x, *p: [
            *(y for axis in range(3) for y in channels(x.view(6, 8, 12), *p, axis)),
            *groups(x, *p),
        ],
        values(),
        scales,
        torch.randint(-5, 5, (18,)),
    )


@pytest.mark.parametrize("real", FLOATS, ids=str)
def test_dynamic(real):
    def both(x):
        limits = -128, 127, torch.int8
        each = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        tokens = ops.quantize_per_token(x, *each, *limits)
        one = ops.choose_qparams.tensor(x.float(), -128, 127, 2**-12, torch.int8)
        whole = ops.quantize_per_tensor.tensor(x, *one, *limits)
        back = ops.dequantize_per_token(tokens, *each, *limits, real)
        return (
            *each,
            tokens,
            back,
            *one,
            whole,
            ops.dequantize_per_tensor.tensor(whole, *one, *limits),
        )

    x = values(real, 3, 20, 50)
    x[0, 0], x[0, 1] = 0, x[0, 1].abs()
    assert_exact(both, x)


@pytest.mark.parametrize("real", FLOATS, ids=str)
@pytest.mark.parametrize("mapping", ["ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"])
def test_affine(real, mapping):
    def both(x):
        for block, low, high in (([1, 32], -8, 7), ([6, 1], None, None), ([2, 96], -127, 127)):
            chosen = ao.choose_qparams_affine(x, mapping, block, torch.int8, low, high)
            yield from chosen
            yield (q := ao.quantize_affine(x, block, *chosen, torch.int8, low, high))
            yield ao.dequantize_affine(q, block, *chosen, torch.int8, low, high, real)

    assert_exact(lambda x: list(both(x)), values(real))


def test_too_few_scales():
    model = Fn(lambda q, s: ops.dequantize_per_channel(q, s, None, 0, -128, 127, torch.int8))
    inputs = torch.ones(4, 3, dtype=torch.int8), torch.ones(3)
    module = depute.load(depute.export(model, inputs, partitioners=[], check=False).buffer)
    with pytest.raises(depute.Error, match="need 4 scales and zero points, but got 3"):
        module.run(*inputs)
