"""XNNPACK conforms."""

import pytest

from depute.plugins import conformance

OPS = """
_to_copy abs adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d add addcdiv addcmul addmm
amax amin avg_pool1d avg_pool2d baddbmm batch_norm bmm cat ceil channel_shuffle clamp clamp_max
clamp_min constant_pad_nd conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution cos div
dot einsum elu exp expand floor gelu glu group_norm hardsigmoid hardswish hardtanh instance_norm
leaky_relu linalg_vector_norm linear log matmul max max_pool1d max_pool2d maximum mean min minimum
mish mm mul mv neg outer pad permute pixel_shuffle pixel_unshuffle pow prelu reciprocal relu relu6
repeat_interleave round rsqrt rsub select selu sigmoid silu sin slice softmax softplus split
split_with_sizes sqrt square squeeze stack sub sum t tanh transpose unbind unsqueeze
upsample_bilinear2d upsample_linear1d upsample_nearest2d view
"""


def test_a_share_of_the_cases_and_every_rule():
    ops = OPS.split()[1::5]
    only = [*(f"{op}/1" for op in ops), "model/convnet", "model/transformer", "rule"]
    results = conformance.run("xnnpack", only=only)
    assert results.ok, str(results)
    assert results.ops == [f"aten.{op}" for op in ops]
    declined = [case.name for case in results.declined if case.name.startswith("rule/")]
    assert declined == ["rule/state-resets"]


@pytest.mark.slow
def test_every_case():
    results = conformance.run("xnnpack")
    assert results.ok, str(results)
    assert results.ops == [f"aten.{op}" for op in OPS.split()]
