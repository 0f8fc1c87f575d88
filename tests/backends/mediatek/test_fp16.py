"""The stand-in computes in fp16 as the NPU does, and composite ops stay within fp16's range."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.partitioners import NoFallback
from tests.backends.mediatek.support import quantize
from tests.helpers.common import Fn, assert_whole, snr_db


def load_whole(model, *inputs):
    program = depute.export(model, inputs, partitioners=["mediatek"])
    assert_whole(program)
    return depute.load(program.buffer)


def test_inputs_constants_and_results_are_rounded_and_overflow():
    weight, x = torch.randn(64), torch.randn(64)
    module = load_whole(Fn(lambda m, x: (y := x * m.weight, y * x), weight=weight), x)
    for given in (x, x * 30, x * 1e-3):
        first = given.half() * weight.half()
        for got, want in zip(module.run(given), (first, first * given.half()), strict=True):
            np.testing.assert_array_equal(got, want.float())
    with pytest.raises(depute.InputError, match="inf, because an op on mediatek overflowed"):
        module.run(x * 300)


def test_gelu_is_the_tanh_approximation():
    x = torch.linspace(-4, -2, 300).half().float()
    (got,) = load_whole(nn.GELU(), x).run(x)
    assert snr_db(got, F.gelu(x, approximate="tanh")) > 60 > snr_db(got, F.gelu(x))


NORMS = {
    "layer norm": lambda x: F.layer_norm(x, [768], eps=1e-12),
    "layer norm of two dims": lambda x: F.layer_norm(x, [4, 768], eps=0.3),
    "rms norm": lambda x: F.rms_norm(x, [768], eps=1e-30),
    "group norm": lambda x: F.group_norm(x, 2),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_of_rows_of_any_size(name):
    norm, x = NORMS[name], torch.randn(3, 4, 768)
    module = load_whole(Fn(norm), x)
    outliers = x.index_fill(-1, torch.tensor(5), 60000)
    for given in (x * 1e-3, x * 9000, outliers, x * torch.tensor([1e-2, 1, 1e3]).view(3, 1, 1)):
        assert snr_db(module.run(given)[0], norm(given)) > 60
    assert not module.run(x * 0)[0].any()


@pytest.mark.parametrize("name", ["layer norm", "group norm"])
def test_a_norm_of_rows_far_from_zero(name):
    norm, x = NORMS[name], (torch.randn(3, 4, 768) * 0.1 + 100.03).half().float()
    assert snr_db(load_whole(Fn(norm), x).run(x)[0], norm(x)) > 60


@pytest.mark.parametrize(
    "mean", [lambda x: F.mse_loss(x, x.relu()), lambda x: (x * x).mean(-1), lambda x: x.mean()]
)
def test_a_mean_whose_terms_or_whose_sum_would_overflow(mean):
    x = torch.randn(8, 768) - 1
    assert snr_db(load_whole(Fn(mean), x).run(x * 100)[0], mean(x * 100)) > 55


@pytest.mark.parametrize("hidden", [-torch.inf, -10000.0])
def test_attention_with_large_scores_and_hidden_rows(hidden):
    def attend(x, value, mask):
        return F.scaled_dot_product_attention(x, x, value, mask)

    x, value = torch.randn(2, 2, 16, 48)
    strict = ["mediatek", NoFallback()]
    program = depute.export(Fn(attend), (x, value, torch.zeros(16, 16)), partitioners=strict)
    module = depute.load(program.buffer)
    mask = torch.where(torch.ones(16, 16).tril(-1) > 0, 0, hidden)
    for inputs in ((x, value, mask), (x * 200, value, mask.triu(1))):
        assert snr_db(module.run(*inputs)[0], attend(*inputs)) > 55


def test_a_computed_mask_may_choose_infinity():
    x, hide = torch.randn(4, 8), torch.randn(4, 8) > 0
    (got,) = load_whole(Fn(lambda x, hide: x.masked_fill(hide, -torch.inf)), x, hide).run(x, hide)
    np.testing.assert_array_equal(got, x.half().float().masked_fill(hide, -torch.inf))


def test_a_factor_that_fp16_cannot_hold():
    report = depute.export(
        Fn(lambda x: x / 1e5), (torch.ones(4),), partitioners=["mediatek"]
    ).report
    assert "fp16 cannot hold the factor" in report.fallbacks[0].reason


def test_16_bit_inputs_and_outputs_do_not_pass_through_fp16():
    inputs = (torch.randn(32, 16),)
    quantized = quantize(nn.Linear(16, 16), inputs, "A16W8")
    (got,) = depute.load(depute.export(quantized, partitioners=["mediatek"]).buffer).run(*inputs)
    want = quantized.module()(*inputs)
    assert (torch.as_tensor(got) - want).abs().max() < 1.5 * want.abs().max() / 2**15


def test_layers_that_rebuild_one_mask_share_its_rescaling():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 3, enable_nested_tensor=False).eval()
    mask = {"src_key_padding_mask": torch.tensor([[0, 0, 0, -1e9]])}
    program = depute.export(model, (torch.randn(1, 4, 16),), mask, partitioners=["mediatek"])
    assert sum("nan_to_num" in x.op for x in program.report.fallbacks) == 1
