"""The Qualcomm backend passes the conformance kit, on the HTP emulator."""

import pytest
import torch

from depute.plugins import Unsupported, conformance
from depute.plugins.conformance.cases import all_cases
from depute_qualcomm import QnnPartitioner, QnnQuantizer
from depute_qualcomm.rules import rules
from tests.helpers.common import slow_but

# The first case of each of these, and the cases that the HTP's own ops get wrong. None may be
# declined.
FIRST = """abs add addmm adaptive_avg_pool2d amax amin avg_pool1d avg_pool2d baddbmm batch_norm
bmm cat ceil channel_shuffle clamp clamp_max clamp_min constant_pad_nd conv1d conv2d
conv_transpose1d conv_transpose2d convolution cumsum div dot elu embedding eq exp exp2 expand flip
floor gather ge gelu group_norm gt hardsigmoid hardswish hardtanh layer_norm le leaky_relu linear
log log10 log2 logical_and logical_not logical_or lt masked_fill matmul max_pool1d max_pool2d
maximum mean minimum mm mul mv ne neg pad permute pixel_shuffle pixel_unshuffle pow prelu
reciprocal relu relu6 repeat rms_norm round rsqrt rsub select sigmoid sign silu slice softplus
split sqrt square stack sub sum tanh unbind upsample_bilinear2d upsample_nearest2d view where"""
HARD = """elu/3 log_softmax/2 log_softmax/4 scaled_dot_product_attention/6 model/lstm
model/conv-norm-relu6/quantized model/used-twice/quantized model/unet/quantized
model/transformer/quantized model/gated-decoder sigmoid/1/quantized"""


def failures(results):
    assert results.absent is None
    return {case.name: case.reason for case in results.cases if case.outcome == "failed"}


def test_the_table_has_80_ops():
    """Each of these has a rule of its own, and passes in test_a_case."""
    assert len({op.split(".")[1] for op in rules.ops} & set(FIRST.split())) >= 80


@pytest.mark.parametrize("name", [*slow_but(4, [f"{op}/1" for op in FIRST.split()]), *HARD.split()])
def test_a_case(name):
    model, runs, settings = all_cases()[name].build()
    conformance.check("qualcomm", model, runs, **settings)


@pytest.mark.parametrize("rule", ["accepted-compiles", "damaged-blob", "reproducible", "threads"])
def test_a_rule(rule):
    conformance.check_rule("qualcomm", f"rule/{rule}")


def test_the_kit_takes_a_refusal_only_of_nan():
    with pytest.raises(Unsupported, match="it refuses NaN"):
        conformance.check("qualcomm", torch.nn.ReLU(), [(torch.tensor([1, torch.nan]),)])
    with pytest.raises(conformance.Failure, match="InputError"):
        conformance.check("qualcomm", torch.nn.ReLU(), [(torch.tensor([1, 1e5]),)])


@pytest.mark.parametrize("scheme", ["16a8w", "16a16w"])
@pytest.mark.parametrize("name", ["linear/1/quantized", "conv2d/1/quantized"])
def test_wide_activations(name, scheme):
    model, runs, settings = all_cases()[name].build()
    conformance.check("qualcomm", model, runs, quantizer=QnnQuantizer(scheme), **settings)


@pytest.mark.slow
def test_everything():
    results = conformance.run("qualcomm")
    assert not failures(results)
    assert len(results.ops) >= 120


@pytest.mark.slow
@pytest.mark.parametrize("soc", ["SA8295", "SM8450", "SM8850"])
def test_the_models_on_other_chips(soc):
    assert not failures(conformance.run(QnnPartitioner(soc), only="model"))
