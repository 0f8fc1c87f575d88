"""The step-by-step formulas of composite ops differ from PyTorch's ops only by fp16's rounding."""

import pytest
import torch

from depute.verify.unfused import unfused_result
from tests.helpers.common import snr_db

aten = torch.ops.aten
X, ROW = torch.randn(2, 4, 6, 6), torch.randn(6)
SEEN = torch.ones(6, 6).tril(-1) > 0
ATTENTION = aten.scaled_dot_product_attention.default


@pytest.mark.parametrize(
    ("op", "args", "kwargs"),
    [
        (aten.layer_norm.default, (X * 1e4, [6], ROW, ROW), {}),
        (aten.rms_norm.default, (X * 1e-5, [6, 6]), {}),
        (aten.group_norm.default, (X, 2, ROW[:4], ROW[2:]), {}),
        (ATTENTION, (X, X, X, SEEN), {"scale": 0.3}),
        (ATTENTION, (X, X, X, torch.where(SEEN, ROW, -torch.inf)), {}),
        (ATTENTION, (X, X[:, :2], X[:, 2:], None, 0.0, True), {"enable_gqa": True}),
        (aten.gelu.default, (X,), {}),
        (aten.silu.default, (X,), {}),
        (aten.rsub.Scalar, (X, 0.1, 2), {}),
        (aten.div.Tensor, (X, 0.1), {}),
    ],
)
def test_a_formula(op, args, kwargs):
    assert 58 < snr_db(unfused_result(op, args, kwargs), op(*args, **kwargs)) < 110
