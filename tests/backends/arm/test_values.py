"""Unquantized ops give PyTorch's values where a direct TOSA formula would not."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import depute
from tests.helpers.common import Fn, assert_whole


def run(function, *inputs):
    program = depute.export(Fn(function), inputs, partitioners=["arm"])
    return depute.load(program.buffer).run(*inputs)[0], program


FLAT = {
    "layer norm": lambda x: F.layer_norm(x, [768], eps=1e-12),
    "group norm": lambda x: F.group_norm(x, 8),
    "instance norm": F.instance_norm,
    "var": lambda x: x.var(-1) * 1e6,
}


@pytest.mark.parametrize("name", FLAT)
def test_flat_rows_have_no_spread(name):
    got, program = run(FLAT[name], torch.randn(1, 8, 1).repeat(1, 1, 768) * 100)
    assert_whole(program)
    np.testing.assert_allclose(got, 0, atol=1e-6)
