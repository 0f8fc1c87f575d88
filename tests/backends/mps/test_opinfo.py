"""PyTorch's own samples, with their odd ranks and empty tensors, for the ops that have rules."""

import pytest
import torch

from depute_mps.rules import rules
from tests.kernels import opinfo

LAYERS = """
adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d
batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d elu embedding
gelu glu group_norm hardshrink hardtanh interpolate.bilinear interpolate.linear interpolate.nearest
interpolate.trilinear layer_norm linear max_pool1d max_pool2d max_pool3d pad.constant pad.reflect
pad.replicate pad.replicate_negative prelu rms_norm scaled_dot_product_attention softplus softshrink
threshold
"""


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_no_sample_is_wrong_or_fails(dtype):
    names = {op.split(".")[1] for op in rules.ops} | {"__getitem__"}
    layers = {f"nn.functional.{name}" for name in LAYERS.split()}
    chosen = [
        name
        for name, op in opinfo.database().items()
        if (op.name in names or name in layers) and op.supports_dtype(getattr(torch, dtype), "cpu")
    ]
    faults = {}
    for name in chosen:
        ((outcome, why, _),) = opinfo.check(name, dtype, [["mps"]], 12)
        if outcome in ("wrong", "failed"):
            faults[name] = why
            print(name, dtype, outcome, why[:300], flush=True)
    assert len(chosen) > 100
    assert faults == {}
