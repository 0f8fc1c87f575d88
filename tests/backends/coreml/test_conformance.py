"""The conformance kit, and the stand-in's ops against Apple's own evaluation of them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from depute_coreml import CoreMLPartitioner, kernels, mil
from tests.helpers.common import Fn

# The first case of each must be taken whole.
OPS = """abs acos adaptive_avg_pool2d add addmm all amax amin any argmax argmin asin atan atanh
avg_pool1d avg_pool2d avg_pool3d baddbmm batch_norm bmm cat ceil clamp clamp_min constant_pad_nd
conv1d conv2d conv3d conv_transpose1d conv_transpose2d copy cos cosh cumsum div dot elu embedding eq
erf exp exp2 expand expm1 flip floor gather ge gelu group_norm gt hardsigmoid hardswish hardtanh
index index_add index_copy index_put index_select instance_norm isinf isnan layer_norm le leaky_relu
linalg_vector_norm linear log log10 log1p log_softmax logical_and logical_not logical_or logical_xor
lt masked_fill matmul max max_pool2d maximum mean min minimum mm mul mv ne neg permute pixel_shuffle
pixel_unshuffle pow prelu prod reciprocal relu relu6 repeat rms_norm rsqrt rsub
scaled_dot_product_attention scatter scatter_add select select_scatter sigmoid sign silu sin sinh
slice slice_scatter softmax softplus sort split_with_sizes sqrt square squeeze sub sum tan tanh topk
transpose tril triu trunc unsqueeze upsample_bilinear2d upsample_nearest2d var view where"""
IN_FP16 = """model/conv-norm-relu6/quantized model/inverted-residual/quantized model/unet/dynamic
model/transformer/dynamic model/gated-decoder/dynamic model/mixed-layouts/fp16 model/accumulator
model/same-output-twice model/inputs-out-of-order scaled_dot_product_attention/3
scaled_dot_product_attention/6 scaled_dot_product_attention/7 max_pool2d/5 avg_pool2d/5 index/3
expand/1/dynamic select/1/dynamic slice/4/dynamic relu/4 upsample_bilinear2d/2"""


def check(name, **options):
    model, runs, settings = all_cases()[name].build()
    conformance.check(CoreMLPartitioner(**options), model, runs, **settings)


@pytest.fixture
def compared(monkeypatch):
    """Has coremltools evaluate every op that the stand-in runs, where it can, on the same values.

    Otherwise a rule and a kernel could agree on a misreading of Core ML.
    """
    seen = set()

    def both(name, kernel):
        def run(**inputs):
            ours = kernel(**inputs)
            plain = {k: x[()] if isinstance(x, np.ndarray) else x for k, x in inputs.items()}
            with mil.Function({}, 18):
                theirs = getattr(mil.mil.Builder, name)(**plain)
            # The stand-in casts outside its kernels, and coremltools ignores a scatter's mode.
            differs = name == "cast" or inputs.get("mode") == "add"
            if isinstance(theirs, mil.Var) and theirs.val is not None and not differs:
                seen.add(name)
                np.testing.assert_allclose(ours, theirs.val, rtol=1e-4, atol=1e-5)
            return ours

        return run

    # A copy, so that a kernel that calls another is compared once.
    wrapped = {name: both(name, kernel) for name, kernel in kernels.KERNELS.items()}
    monkeypatch.setattr("depute_coreml.stand_in.KERNELS", wrapped)
    return seen


@pytest.mark.parametrize("every", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_over_100_ops_in_fp32_on_a_stand_in_that_agrees_with_coremltools(compared, every):
    assert len(OPS.split()) > 100
    for op in OPS.split()[::every]:
        try:
            check(f"{op}/1", precision="fp32")
        except Exception as error:
            raise AssertionError(f"{op}: {error}") from error
    assert len(compared) >= 60 // every


@pytest.mark.parametrize("name", IN_FP16.split())
def test_a_case_in_fp16(name):
    check(name)


@pytest.mark.parametrize("rule", ["state-resets", "damaged-blob", "unknown-option"])
def test_a_rule_of_the_contract(rule):
    conformance.check_rule("coreml", f"rule/{rule}")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 0.3003,
        lambda x: x / 255,
        lambda x: (x.clamp(-1, 1.5) / 3).square() - 0.25,
        lambda x: (x * x).sqrt() + (x**2).sqrt(),
        lambda x: (x * 300) * torch.rsqrt((x * 300).float().pow(2).mean(-1, True) + 1e-6).to(x),
        lambda x: (x + (x > 1).to(x.dtype) * torch.finfo(x.dtype).min).softmax(-1),
        lambda x: F.layer_norm(x * 0, [64], eps=1e-12) + x,
    ],
)
def test_what_fp16_or_a_pass_of_coremltools_would_spoil(function):
    conformance.check("coreml", Fn(function), [(torch.randn(16, 64),)])


@pytest.mark.slow
def test_every_op_model_rule_and_variant():
    results = conformance.run("coreml", graphs=0)
    assert results.ok, str(results)
    assert len(results.ops) >= 180
