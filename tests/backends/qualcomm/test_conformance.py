"""The Qualcomm backend passes the conformance kit, on the HTP emulator."""

import pytest
import torch

from depute.plugins import Unsupported, conformance
from depute.plugins.conformance.cases import Case, all_cases
from depute_qualcomm import QnnPartitioner, QnnQuantizer
from depute_qualcomm.rules import rules
from tests.helpers.common import Fn, slow_but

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


@pytest.mark.parametrize(
    ("body", "tensors"),
    [
        ("x * 2.0 + (x * 5.0).relu()", "x=f(16,32)"),
        ("(x * 5.0).relu() + 2.0, (x * -3.0).relu() + x * 2.0", "x=f(16,32)"),
        ("x * -3.0 + y * 2.0", "x=f(16,32,1), y=f(16,32,1)"),
        ("(A * x).relu() + y * 5.0", "x=f(16,32), y=f(16,32), A=torch.tensor([3.0])"),
        ("(x + A) * B", "x=f(16,32), A=torch.linspace(0,1,32), B=torch.linspace(0,1,32)*5"),
        ("F.linear(x, A) - F.linear(x, B)", "x=f(16,32), A=torch.eye(32)/1, B=torch.eye(32)/3"),
        ("F.avg_pool2d(x, 4), F.avg_pool2d(x, 3, padding=1), F.avg_pool2d(x, 9)", "x=f(1,8,20,20)"),
        ("F.conv2d(x, W, None, 2, groups=3)", "x=f(1,3,12,8), W=f(3,1,2,2)"),
        ("(x + (1 - m.float()) * -10000.0).softmax(-1)", "x=f(1,16,7,7), m=padded(1,1,1,7)"),
    ],
)
def test_what_the_htp_gets_wrong_when_lowered_plainly(body, tensors):
    model, runs, settings = Case("", "", f"({body})", tensors, "quantized").build()
    conformance.check("qualcomm", model, runs, **settings)


@pytest.mark.parametrize("hidden", [-torch.inf, -65504.0])
def test_masked_attention_on_a_chip_whose_overflow_gives_nan(hidden):
    inputs = (*torch.randn(3, 1, 2, 6, 8), torch.full((6, 6), hidden).triu(1))
    model = Fn(torch.nn.functional.scaled_dot_product_attention)
    conformance.check("qualcomm", model, [inputs], variant="SM8850")


def test_the_kit_takes_a_refusal_only_of_nan():
    with pytest.raises(Unsupported, match="it refuses NaN"):
        conformance.check("qualcomm", torch.nn.ReLU(), [(torch.tensor([1, torch.nan]),)])
    with pytest.raises(conformance.Failure, match="InputError"):
        conformance.check(
            "qualcomm", torch.nn.ReLU(), [(torch.ones(2),), (torch.tensor([1, 1e5]),)]
        )


@pytest.mark.parametrize("scheme", ["16a8w", "16a16w"])
@pytest.mark.parametrize("name", ["linear/1/quantized", "conv2d/1/quantized"])
def test_wide_activations(name, scheme):
    model, runs, settings = all_cases()[name].build()
    conformance.check("qualcomm", model, runs, quantizer=QnnQuantizer(scheme), **settings)


@pytest.mark.slow
def test_every_op_model_and_rule():
    results = conformance.run(QnnPartitioner(), graphs=0)
    assert not failures(results)
    assert len(results.ops) >= 120
